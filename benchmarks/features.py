"""CPU seconds of every feature through each interface, on a small and a large input.

    python -m benchmarks.features [--data DATA] [--against CHECKOUT] [--only REGEX] [--fits FOLDER]

The features are in `features_clads` and `features_fbd`. With ``--against``, another built checkout
takes turns at each cell, and the ratio to its time follows in brackets.
"""

import argparse
import gc
import inspect
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import dendropy_diversification as dd
from benchmarks import features_clads, features_fbd
from benchmarks.feature_ways import INTERFACES, Case, Way, python

MODELS = {
    "clads": (features_clads.TreeCase, features_clads.FEATURES),
    "fbd": (features_fbd.RecordCase, features_fbd.FEATURES),
}
SIZES = ("small", "large")
_ENOUGH_SECONDS, _MOST_REPEATS = 0.5, 3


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


def serve(data: Path, fits: Path, is_other: bool) -> None:
    """Time each cell that is asked for. Another checkout may lack a feature."""
    plt.switch_backend("agg")
    for name in dir(dd):
        getattr(dd, name)
    python("-c", "import dendropy_diversification as dd; dd.ClaDSEstimator")  # warms the caches
    print("ready", flush=True)
    cases: dict[str, Case] = {}
    for line in sys.stdin:
        model, size, feature, interface = line.rstrip("\n").split(":")
        (make_case, features), key = MODELS[model], f"{model}_{size}"
        with redirect_stdout(sys.stderr):
            cases = {key: cases.get(key) or make_case(size, data, fits / key)}
            try:
                seconds = measure(features[feature][interface], cases[key])
            except (AttributeError, TypeError, subprocess.CalledProcessError):
                if not is_other:
                    raise
                seconds = np.nan
        print(seconds, flush=True)


def start_timer(
    stack: ExitStack, role: str, checkout: Path, data: Path, fits: Path | None
) -> subprocess.Popen:
    """A process with these benchmarks, and the package of that checkout."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "benchmarks").symlink_to(Path(__file__).parent.resolve())
    options = "--serve", role, "--data", data.resolve(), "--fits", (fits or folder).resolve() / role
    timer = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.features", *options],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
    )
    stack.enter_context(timer)
    timer.stdout.readline()  # or its start would slow the other's first cell
    return timer


def run(data: Path, against: Path | None, only: str, fits: Path | None) -> pd.DataFrame:
    checkouts = {"own": Path(__file__).parents[1]} | ({"other": against} if against else {})
    cells: dict[str, dict[str, list[str]]] = {}
    with ExitStack() as stack:
        timers = [start_timer(stack, *each, data, fits) for each in checkouts.items()]
        for model, size in itertools.product(MODELS, SIZES):
            for (feature, ways), interface in itertools.product(
                MODELS[model][1].items(), INTERFACES
            ):
                cell = f"{model}:{size}:{feature}:{interface}"
                if not ways.get(interface) or not re.search(only, cell):
                    continue
                times = []
                for timer in timers:
                    print(cell, file=timer.stdin, flush=True)
                    times.append(float(timer.stdout.readline()))
                text = f"{times[0]:.3g}" if times[0] >= 10 else f"{times[0]:.2g}"
                if against and times[1] > 0:
                    text += f" ({times[0] / times[1]:.2f})"
                print(cell, text, file=sys.stderr)
                cells.setdefault(f"{model}: {feature}", {}).setdefault(interface, []).append(text)
    table = pd.DataFrame.from_dict(cells, orient="index").reindex(cells, columns=INTERFACES)
    return (
        table.map(" / ".join, na_action="ignore").astype(object).fillna("").rename_axis("feature")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--against", type=Path, help="another checkout, built in place")
    parser.add_argument("--only", default="", help="a pattern in model:size:feature:interface")
    parser.add_argument("--fits", type=Path, help="where default fits are kept from run to run")
    parser.add_argument("--serve", choices=("own", "other"), help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        serve(given.data, given.fits, given.serve == "other")
    else:
        found = run(given.data, given.against, given.only, given.fits)
        for cells in (["feature", *INTERFACES], ["---"] * 5, *found.itertuples()):
            print(f"| {' | '.join(cells)} |")
