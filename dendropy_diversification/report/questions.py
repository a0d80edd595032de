"""The report's sections on shifts, clades and traits."""

from functools import partial
from typing import Any

import pandas as pd

from dendropy_diversification import plot
from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.plot.comparisons import MOST_CLADES, clade_rates_size
from dendropy_diversification.report import fits, markup
from dendropy_diversification.report.figures import panel
from dendropy_diversification.trees.io.clades import CladesGiven, read_clades
from dendropy_diversification.trees.io.tip_tables import TipTableGiven
from dendropy_diversification.trees.io.traits import read_traits

_MOST_RINGS, _MOST_TRAIT_FIGURES = 2, 4


class Answers:
    """What a fit says of the clades and traits that were given, if any."""

    def __init__(
        self,
        fit: ClaDSEstimator,
        unit: str | None,
        traits: "TipTableGiven | None",
        clades: "CladesGiven | None",
    ) -> None:
        self._fit, self._unit = fit, unit
        self._groups = None if clades is None else read_clades(clades, fit.tree_)
        self._shifts = (
            fit.shifts(self._groups) if fit.rates_vary_ and not fit.fossil_tips_ else None
        )
        self._traits = pd.DataFrame() if traits is None else read_traits(traits, fit.tree_)
        self._tests = None if traits is None else fit.trait_test(self._traits)
        self._by_evidence = []
        if self._tests is not None:
            self._by_evidence = list(self._tests["p_value"].dropna().sort_values().index)

    def on_the_tree(self) -> tuple[dict[str, Any], str]:
        """Options for `plot.tree`, and the sentences of the caption that explain them."""
        options: dict[str, Any] = {}
        caption = ""
        if self._shifts is not None and len(self._shifts):
            options["shifts"] = self._shifts
            caption += " Numbers are those of the table of shifts."
        if self._by_evidence:
            options["traits"] = self._traits[self._by_evidence[:_MOST_RINGS]]
            caption += " Rings show the traits with the lowest p-values; white is unknown."
        if self._groups is not None:
            options["clades"] = self._groups
            caption += " Where names would collide, only the longer arc is named."
        return options, caption

    def sections(self) -> list[str]:
        return [self._shift_section(), self._clade_section(), self._trait_section()]

    def methods(self) -> str:
        """Sentences to follow the fit's own."""
        text = ""
        if self._shifts is not None and len(self._shifts):
            text += (
                " Shifts were sought by a stepwise comparison of each clade's splits with those of "
                "the surrounding tree, and kept at a posterior probability of 0.9 or more."
            )
        if self._groups is not None:
            text += " Clades' rates were averaged along their branches within each posterior draw."
        if self._tests is not None:
            text += (
                " Each trait was tested by the score for its effect on the log speciation rate, "
                "against a null distribution from its own independent contrasts, and p-values were "
                "adjusted for the number of traits by Holm's method."
            )
        return text

    def _shift_section(self) -> str:
        if self._shifts is None:
            return ""
        caution = "Few true shifts can be detected, and a change need not have been abrupt."
        if self._shifts.empty:
            found = f"No shift reached a probability of 0.9. {caution}"
            return markup.section("Shifts", markup.paragraph(found))
        table = markup.with_intervals(self._shifts, "size").reset_index()
        table.index = pd.RangeIndex(1, len(table) + 1, name="shift")
        return markup.section(
            "Shifts",
            markup.paragraph(
                "Clades whose rate differs from that of the tree around them. The probability is "
                "of a shift on the branch or near it. The size is the log of the ratio of the two "
                f"rates, with its 95% HPD interval. {caution}"
            ),
            markup.table(fits.titled(table)),
        )

    def _clade_section(self) -> str:
        if self._groups is None:
            return ""
        fit, groups = self._fit, self._groups
        table = fit.clade_rates(groups).sort_values("rate", ascending=False)
        table = markup.with_intervals(table, "rate", "ratio", "tip_rate", "tip_ratio")
        return markup.section(
            "Clades",
            panel(
                partial(plot.clade_rates, fit, groups, time_unit=self._unit),
                clade_rates_size(min(len(groups), MOST_CLADES)),
                "Mean speciation rate of each group, with its 95% HPD interval.",
            ),
            panel(
                partial(plot.clade_curves, fit, groups, time_unit=self._unit),
                (6.5, 3.8),
                "Mean rate of each group's lineages in the tree, with its 95% HPD band.",
            ),
            markup.paragraph(
                "Rates are averaged along a group's branches, and tip rates over its species. "
                "Ratios are to the rest of the tree. They describe the groups, and do not show "
                "that any trait of theirs is the cause."
            ),
            markup.table(fits.titled(table.drop(columns=["branch", "tip_probability_faster"]))),
        )

    def _trait_section(self) -> str:
        if self._tests is None:
            return ""
        figures = (
            panel(
                partial(plot.rate_by_trait, self._fit, self._traits[[name]], time_unit=self._unit),
                (5.2, 4.2),
                f"Tip rates against {name}. The points are smoothed and not independent, so the "
                "effect is not fitted to them.",
            )
            for name in self._by_evidence[:_MOST_TRAIT_FIGURES]
        )
        return markup.section(
            "Traits",
            markup.paragraph(
                "The effect is the change in log speciation rate for each unit of a trait, or in "
                "the named state against all others, with its 95% interval. P-values allow for the "
                "tree; the adjusted ones also for the number of traits. A trait that changed only "
                "a few times cannot be significant, however fast the clades that have it."
            ),
            markup.table(fits.titled(markup.with_intervals(self._tests, "effect"))),
            *figures,
        )
