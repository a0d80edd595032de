"""The ``dendropy-diversification`` command. Heavy imports wait until a command runs."""

import atexit
import gc

import click

from dendropy_diversification import __version__
from dendropy_diversification.cli.clads import clads
from dendropy_diversification.cli.compare import compare
from dendropy_diversification.cli.fbd import fbd
from dendropy_diversification.cli.simulate import simulate


@click.group(
    commands=[clads, fbd, compare, simulate],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__)
def main() -> None:
    """Speciation and extinction rates from dated trees and fossil ranges.

    \b
    Examples:
      dendropy-diversification clads tree.nex --sampling-fraction 0.8 --out rates
      dendropy-diversification fbd pbdb_data.csv --intervals stages --out skyline
      dendropy-diversification clads --example --out demo

    \b
    Exit codes:
      0    done
      2    the input or an option cannot be used
      3    results were written, but the run has not converged
      4    results exist already, or cannot be written
      5    results were written, but some trees of a set were left out
      130  stopped by Ctrl-C (143 by SIGTERM); the same command resumes
    """
    # Searching the libraries' objects for cycles, as they load and at exit, slows short runs.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
