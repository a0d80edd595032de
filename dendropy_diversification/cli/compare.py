"""The ``compare`` command, which hands a tree to ClaDS and a fossil record to the range model."""

import os
from contextlib import suppress

import click

from dendropy_diversification.cli.clads import compare_clads
from dendropy_diversification.cli.fbd import compare_fbd


class _ByInput(click.Group):
    """A group whose subcommand may be left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["fbd" if _is_for_fossils(args) else "clads", *args]
        return super().parse_args(ctx, args)


def _is_for_fossils(args: list[str]) -> bool:
    """An option that only one of the models has decides, and otherwise what the file holds."""
    of_tree, of_fossils = _options(compare_clads), _options(compare_fbd)
    files, words = [], iter(args)
    for word in words:
        flag, equals, value = word.partition("=")
        if (flag in of_tree) != (flag in of_fossils):
            return flag in of_fossils
        if flag not in of_tree:
            files.append(os.path.expanduser(word))
        elif not (equals or of_tree[flag].is_flag):
            value = next(words, "")
        if flag == "--column":  # a trace's HEADING, or a table's ROLE=HEADING
            return "=" in value
    return any(map(_is_table, filter(os.path.isfile, files)))


def _is_table(file: str) -> bool:
    from dendropy_diversification.fbd.sources import is_tree

    # A Newick tree that was cut short is for the reader of trees to explain.
    with suppress(OSError), open(file, "rb") as stream:
        if stream.read(2).startswith((b"(", b"[&")):
            return False
    return not is_tree(file)


def _options(command: click.Command) -> dict[str, click.Option]:
    options = (each for each in command.params if isinstance(each, click.Option))
    return {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}


@click.group(cls=_ByInput, commands=[compare_clads, compare_fbd])
def compare() -> None:
    """Rank models of a tree or of fossils by their evidence.

    The word clads or fbd may be left out: a tree then goes to the first, and a table of fossils
    to the second. Put --help after the word for its options.

    \b
    Examples:
      dendropy-diversification compare clads tree.nex --sampling-fraction 0.8 --out models
      dendropy-diversification compare fbd cats.csv --covariate temp.csv --age-dependence --out why
    """
