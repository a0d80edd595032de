"""CPU seconds of every feature through each interface, on a small and a large input.

    python -m benchmarks.features [--data DATA] [--against CHECKOUT] [--only REGEX] [--size small]

A feature is one row of `FEATURES`. Each interface is a function, whose parameters name attributes
of `Case` that are made ready beforehand, or the arguments of a command. With ``--against``, another
built checkout takes turns at each cell, and the ratio to its time follows in brackets.
"""

import argparse
import gc
import inspect
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import skbio

import dendropy_diversification as dd
import dendropy_diversification.skbio

# A tree, its sampling fraction and a table of fossils.
CASES = {
    "small": ("trees/primates.nex", 0.635, "fossils/pbdb/canidae.csv"),
    "large": ("trees/large/birds_6670.nex", 0.6675, "fossils/pbdb/mammalia_genera_72579obs.csv"),
}
INTERFACES = ("estimator", "accessor", "scikit-bio", "command")
SETTINGS = {"random_state": 1, "n_jobs": 1, "progress": False}
KNOWN = {"lambda0": 0.2, "sigma": 0.2, "alpha": 0.9, "epsilon": 0.1}
RUN = "{path} -f {fraction} --seed 1 --jobs 1 --out {out}"
_ENOUGH_SECONDS, _MOST_REPEATS = 0.5, 3

Way = Callable[..., object] | str | None


class Case:
    """One size of input, in every form that a feature takes."""

    def __init__(self, size: str, data: Path, folder: Path) -> None:
        tree, self.fraction, fossils = CASES[size]
        self.path, self.fossils, self._folder = data / tree, data / fossils, folder / size
        self._folder.mkdir(exist_ok=True)
        self.tree = dd.read_tree(self.path)
        self.node = skbio.TreeNode.read(str(self.path), format="nexus")
        self.tips = [tip.taxon.label for tip in self.tree.leaf_node_iter()]
        self.n_tips = len(self.tips)

    @property
    def out(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder)) / "out"

    @property
    def saved(self) -> Path:
        if not (path := self._folder / "fit.nc").exists():
            dd.ClaDSEstimator(**SETTINGS).fit(self.tree, self.fraction).save(path)
        return path

    @property
    def fit(self) -> dd.ClaDSEstimator:
        """Loaded anew, so that it remembers no earlier answer."""
        return dd.load(self.saved)

    @cached_property
    def checked(self) -> dd.ClaDSEstimator:
        """A fit whose predictive checks have been simulated."""
        (fit := self.fit).summary()
        return fit

    @property
    def rated(self) -> object:
        return self.fit.predict()

    @property
    def rated_node(self) -> skbio.TreeNode:
        return self.fit.predict(output="skbio")

    @cached_property
    def complete(self) -> object:
        return self.tree.diversification.augment(**KNOWN, random_state=1)

    @cached_property
    def complete_node(self) -> skbio.TreeNode:
        return self.node.diversification.augment(**KNOWN, random_state=1)

    @cached_property
    def traits(self) -> Path:
        """Two continuous traits and one of three states."""
        walks = np.random.default_rng(1).normal(size=(self.n_tips, 3)).cumsum(axis=0)
        table = pd.DataFrame(walks, pd.Index(self.tips, name="species"), ["x", "y", "state"])
        table["state"] = pd.qcut(table["state"], 3, labels=["a", "b", "c"])
        table.to_csv(path := self._folder / "traits.csv")
        return path

    @cached_property
    def genera(self) -> dict[str, list[str]]:
        return dd.read_clades(None, self.tree, rank="genus")


def python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def imports(statement: str) -> Way:
    return lambda: python("-c", f"import dendropy_diversification as dd; {statement}")


def on_trees(method: str, **arguments: object) -> dict[str, Way]:
    """A method of the accessor, on a DendroPy tree and on a TreeNode."""
    return {
        "accessor": lambda tree: getattr(tree.diversification, method)(**arguments),
        "scikit-bio": lambda node: getattr(node.diversification, method)(**arguments),
    }


def row(estimator: Way = None, accessor: Way = None, node: Way = None, command: Way = None) -> dict:
    return dict(zip(INTERFACES, (estimator, accessor, node, command), strict=True))


def fitting(**settings: object) -> Way:
    return lambda path, fraction: dd.ClaDSEstimator(**SETTINGS, **settings).fit(path, fraction)


def drawn(draw: Callable[..., plt.Axes], out: Path, *given: object, **options: object) -> None:
    draw(*given, **options).figure.savefig(out, format="png", dpi=200)
    plt.close("all")


FEATURES = {
    "imports": row(
        imports("dd.ClaDSEstimator"),
        imports("pass"),
        imports("import dendropy_diversification.skbio"),
        "--help",
    ),
    "read a tree": row(
        lambda path: dd.read_tree(path),
        node=lambda path: skbio.TreeNode.read(str(path), format="nexus"),
    ),
    "read fossils": row(lambda fossils: dd.read_fossils(fossils)),
    "fit": row(
        fitting(),
        lambda tree, fraction: tree.diversification.clads(fraction, **SETTINGS),
        lambda node, fraction: node.diversification.clads(fraction, **SETTINGS),
        f"clads {RUN}",
    ),
    "fit constant rates": row(
        fitting(model="birth_death"), command=f"clads {RUN} --model birth_death"
    ),
    "compare two models": row(
        lambda tree, fraction: dd.compare(
            tree, sampling_fraction=fraction, models=["yule", "clads0"], **SETTINGS
        ),
        command=f"compare {RUN} --model yule --model clads0",
    ),
    "summary, with checks": row(lambda fit: fit.summary()),
    "tables of rates": row(lambda fit: (fit.tip_rates(), fit.branch_rates(), fit.through_time())),
    "predict": row(lambda fit: fit.predict(), node=lambda fit: fit.predict(output="skbio")),
    "predict another tree": row(
        lambda fit, tree, fraction: fit.predict(tree, fraction),
        node=lambda fit, node, fraction: fit.predict(node, fraction, output="skbio"),
    ),
    "score another tree": row(
        lambda fit, tree, fraction: fit.score(tree, fraction),
        node=lambda fit, node, fraction: fit.score(node, fraction),
    ),
    "draw a complete tree": row(lambda fit: fit.sample_trees(1))
    | on_trees("augment", **KNOWN, random_state=1),
    "likelihood": on_trees("log_likelihood", **KNOWN),
    "likelihood of a complete tree": row(
        accessor=lambda complete: complete.diversification.complete_log_likelihood(**KNOWN),
        node=lambda complete_node: complete_node.diversification.complete_log_likelihood(**KNOWN),
    ),
    "DR": on_trees("dr"),
    "test three traits": row(lambda fit, traits: fit.trait_test(traits)),
    "rates of all genera": row(lambda fit: fit.clade_rates(rank="genus")),
    "a clade through time": row(lambda fit, tips: fit.through_time(tips[: len(tips) // 4])),
    "shifts": row(lambda fit: fit.shifts()),
    "simulate a tree": row(
        lambda n_tips: dd.simulate_clads(n_tips=n_tips, **KNOWN, random_state=1),
        command="simulate clads --tips {n_tips} --seed 1 --out {out}",
    ),
    "write Nexus": row(
        lambda rated, out: dd.write_nexus(rated, out),
        lambda rated, out: rated.diversification.write_nexus(out),
        lambda rated_node, out: rated_node.write(str(out), format="nexus"),
    ),
    "save": row(lambda fit, out: fit.save(out)),
    "load": row(lambda saved: dd.load(saved)),
    "plot the tree": row(lambda fit, out: drawn(dd.plot.tree, out, fit, layout="fan")),
    "plot it with rings": row(
        lambda fit, out, traits, genera: drawn(
            dd.plot.tree, out, fit, traits=traits, clades=genera, shifts=True
        )
    ),
    "report": row(lambda fit, out: dd.write_report(fit, out)),
    "report, after the summary": row(lambda checked, out: dd.write_report(checked, out)),
}


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(way: Way, case: Case) -> float:
    """The least of a few tries."""
    is_command = isinstance(way, str)
    names = re.findall(r"{(\w+)}", way) if is_command else inspect.signature(way).parameters
    tries: list[float] = []
    while sum(tries) < _ENOUGH_SECONDS and len(tries) < _MOST_REPEATS:
        needs = {name: getattr(case, name) for name in names}
        gc.collect()
        began = cpu_seconds()
        if is_command:
            python("-m", dd.__name__, *(word.format(**needs) for word in way.split()))
        else:
            way(**needs)
        tries.append(cpu_seconds() - began)
    return min(tries)


def serve(data: Path, is_other: bool) -> None:
    """Time each cell that is asked for. Another checkout may lack a feature."""
    plt.switch_backend("agg")
    for name in dir(dd):
        getattr(dd, name)
    cases: dict[str, Case] = {}
    with tempfile.TemporaryDirectory() as folder:
        for line in sys.stdin:
            size, feature, interface = line.rstrip("\n").split("\t")
            with redirect_stdout(sys.stderr):
                cases = {size: cases.get(size) or Case(size, data, Path(folder))}
                try:
                    seconds = measure(FEATURES[feature][interface], cases[size])
                except (AttributeError, TypeError, subprocess.CalledProcessError):
                    if not is_other:
                        raise
                    seconds = np.nan
            print(seconds, flush=True)


def run(data: Path, against: Path | None, only: str, sizes: list[str]) -> pd.DataFrame:
    checkouts = {"own": Path(__file__).parents[1]} | ({"other": against} if against else {})
    cells: dict[str, dict[str, list[str]]] = {}
    with ExitStack() as stack:
        timers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, "--data", data.resolve(), "--serve", role],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    cwd=checkout,
                    env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
                )
            )
            for role, checkout in checkouts.items()
        ]
        for size in sizes:
            for feature, ways in FEATURES.items():
                for interface in filter(ways.get, INTERFACES):
                    if not re.search(only, f"{size}:{feature}:{interface}"):
                        continue
                    times = []
                    for timer in timers:
                        print(size, feature, interface, sep="\t", file=timer.stdin, flush=True)
                        times.append(float(timer.stdout.readline()))
                    text = f"{times[0]:.3g}" if times[0] >= 10 else f"{times[0]:.2g}"
                    if against and times[1] > 0:
                        text += f" ({times[0] / times[1]:.2f})"
                    print(size, feature, interface, text, file=sys.stderr)
                    cells.setdefault(feature, {}).setdefault(interface, []).append(text)
    table = pd.DataFrame.from_dict(cells, orient="index").reindex(cells, columns=INTERFACES)
    return (
        table.map(" / ".join, na_action="ignore").astype(object).fillna("").rename_axis("feature")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--against", type=Path, help="another checkout, built in place")
    parser.add_argument("--only", default="", help="a pattern in size:feature:interface")
    parser.add_argument("--size", choices=CASES, help="by default both")
    parser.add_argument("--serve", choices=("own", "other"), help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        serve(given.data, given.serve == "other")
    else:
        found = run(given.data, given.against, given.only, [given.size] if given.size else [*CASES])
        for cells in (["feature", *INTERFACES], ["---"] * 5, *found.itertuples()):
            print(f"| {' | '.join(cells)} |")
