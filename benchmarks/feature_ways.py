"""What the tables of `benchmarks.features` are made of.

A way is a function, whose parameters name attributes of a case that are made ready beforehand, or
the arguments of a command.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import skbio

import dendropy_diversification as dd
import dendropy_diversification.skbio

INTERFACES = ("estimator", "accessor", "scikit-bio", "command")
SETTINGS = {"random_state": 1, "n_jobs": 1, "progress": False}

Way = Callable[..., object] | str | None


class Case:
    """One input, in every form that a feature takes. Its default fit is kept in the `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def _fitted(self) -> object:
        raise NotImplementedError

    @property
    def out(self) -> Path:
        return Path(tempfile.mkdtemp(dir=".")) / "out"

    @property
    def saved(self) -> Path:
        if not (path := self._folder / "fit.nc").exists():
            self._fitted().save(path)
        return path

    @property
    def fit(self) -> object:
        """Loaded anew, so that it remembers no earlier answer."""
        return dd.load(self.saved)

    @cached_property
    def checked(self) -> object:
        """A fit whose predictive checks have been simulated."""
        (fit := self.fit).summary()
        return fit

    @property
    def rated(self) -> object:
        return self.fit.predict()

    @property
    def rated_node(self) -> skbio.TreeNode:
        return self.fit.predict(output="skbio")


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


def drawn(draw: Callable[..., plt.Axes], out: Path, *given: object, **options: object) -> None:
    draw(*given, **options).figure.savefig(out, format="png", dpi=200)
    plt.close("all")


#: The features that both models have.
OF_ANY_FIT = {
    "summary, with checks": row(lambda fit: fit.summary()),
    "predict": row(lambda fit: fit.predict(), node=lambda fit: fit.predict(output="skbio")),
    "write Nexus": row(
        lambda rated, out: dd.write_nexus(rated, out),
        lambda rated, out: rated.diversification.write_nexus(out),
        lambda rated_node, out: rated_node.write(str(out), format="nexus"),
    ),
    "save": row(lambda fit, out: fit.save(out)),
    "load": row(lambda saved: dd.load(saved)),
    "report": row(lambda fit, out: dd.write_report(fit, out)),
    "report, after the summary": row(lambda checked, out: dd.write_report(checked, out)),
}
