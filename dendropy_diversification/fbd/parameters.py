"""The range model's table of parameters, and the other variables of its posterior."""

import math
from typing import TYPE_CHECKING

import scipy

from dendropy_diversification.inference.parameters import Parameter, PriorSetting

if TYPE_CHECKING:  # the command reads the table for its help, which loads nothing heavy
    import xarray as xr

LARGEST_VARIATION = 3.0  # beyond it twelve classes no longer resolve the lognormal
_BY_INTERVAL = ("interval",)
_SIGNED = (-math.inf, math.inf)

_RATES = (
    Parameter(
        "speciation_rate",
        "Speciation rate",
        "λ",
        "the rate at which a species buds new ones",
        unit="rate",
        dims=_BY_INTERVAL,
        prior=PriorSetting("speciation"),
    ),
    Parameter(
        "extinction_rate",
        "Extinction rate",
        "μ",
        "the rate at which a species dies",
        unit="rate",
        dims=_BY_INTERVAL,
        prior=PriorSetting("extinction"),
    ),
    Parameter(
        "fossil_rate",
        "Fossilisation rate",
        "ψ",
        "the rate at which the average species leaves fossils that are found",
        unit="rate",
        dims=_BY_INTERVAL,
        prior=PriorSetting("fossil"),
    ),
)
_TABLE = (
    *_RATES,
    Parameter(
        "net_diversification",
        "Net diversification",
        "λ − μ",
        "speciation less extinction",
        unit="rate",
        support=_SIGNED,
        dims=_BY_INTERVAL,
    ),
    Parameter("turnover", "Turnover μ/λ", "μ/λ", "extinction over speciation", dims=_BY_INTERVAL),
    Parameter(
        "fossil_variation",
        "SD of log fossilisation rate",
        "σ",
        "the standard deviation, among species, of the log fossilisation rate",
        support=(0, LARGEST_VARIATION),
        prior=PriorSetting(
            "fossil_variation",
            is_log=False,
            high=LARGEST_VARIATION,
            default=lambda _: scipy.stats.expon(scale=0.5),
        ),
    ),
    Parameter(
        "patchiness",
        "Patchiness of finds",
        "c",
        "the coefficient of variation, from bin to bin, of the finds expected of a species",
        support=(0, 5),
        prior=PriorSetting(
            "patchiness", is_log=False, high=5, default=lambda _: scipy.stats.expon(scale=1)
        ),
    ),
    Parameter(
        "hat",
        "Hat-shaped share of finds",
        "h",
        "the share of a species' finds that peak in the middle of its life",
        support=(0, 1),
        # A record says little of it. A uniform prior biases the rates at both ends of its range.
        prior=PriorSetting(
            "hat", is_log=False, high=1, default=lambda _: scipy.stats.beta(0.5, 0.5)
        ),
    ),
    Parameter(
        "stray_share",
        "Share of stray finds",
        "ε",
        "the share of finds whose name or age is wrong",
        support=(0, 0.5),
        prior=PriorSetting(
            "stray_share", is_log=False, high=0.5, default=lambda _: scipy.stats.beta(1, 60)
        ),
    ),
    Parameter(
        "lifetime_shape",
        "Weibull shape of lives",
        "k",
        "above 1 if old species are the likelier to die, and below 1 if young ones are",
    ),
    # Its prior is uniform, and the setting is the upper limit.
    Parameter(
        "origin",
        "Origin",
        "x₀",
        "the age of the clade's first species",
        unit="age",
        prior=PriorSetting("max_origin", is_log=False, high=math.inf),
    ),
    Parameter(
        "kappa",
        "Lineages entering, κ",
        "κ",
        "the expected number of lineages that enter the window",
        prior=PriorSetting("kappa", default=lambda _: scipy.stats.lognorm(2, scale=10)),
    ),
)
PARAMETERS = {parameter.name: parameter for parameter in _TABLE}
PRIOR_SETTINGS = {parameter.name: parameter.prior for parameter in _TABLE if parameter.prior}
INTERVAL_VARIABLES = tuple(one.name for one in _TABLE if one.dims == _BY_INTERVAL)
# In the kernels' order: as `posterior_` names them, and as `FBDPrior` does.
RATE_NAMES = tuple(parameter.name for parameter in _RATES)
RATES = tuple(PRIOR_SETTINGS[name].name for name in RATE_NAMES)

_LATENT = (
    Parameter("lineage_time", "Time on the sampled tree", unit="age", dims=_BY_INTERVAL),
    Parameter("fossil_rate_detail", "Fossilisation rate", unit="rate", dims=("subinterval",)),
    Parameter("attachment_age", "Attachment", unit="age", dims=("taxon",)),
    Parameter("origination_age", "Origination", unit="age", dims=("taxon",)),
    Parameter("extinction_age", "Extinction", unit="age", dims=("taxon",)),
    Parameter("n_lineages", "Number of lineages", dims=("age",)),
    Parameter("bin_effort", "Finds per species", dims=("bin",)),
    Parameter("fauna_share", "Share of species in the second fauna", support=(0, 1)),
    Parameter(
        "bin_fauna_share", "Share of finds in the second fauna", support=(0, 1), dims=("bin",)
    ),
    Parameter("last_patchiness", "Patchiness of the last bins"),
    Parameter("killed", "Share killed", support=(0, 1), dims=("pulse",)),
    Parameter("speciation_effect", "Effect on speciation", support=_SIGNED, dims=("predictor",)),
    Parameter("extinction_effect", "Effect on extinction", support=_SIGNED, dims=("predictor",)),
    Parameter("fossil_effect", "Effect on fossilisation", support=_SIGNED, dims=("predictor",)),
    # Already a mean over the draws, so it has no chain or draw.
    Parameter("stray_chance", "Chance of being a stray", support=(0, 1), dims=("row",)),
)
VARIABLES = PARAMETERS | {variable.name: variable for variable in _LATENT}


def with_derived(draws: "xr.Dataset") -> "xr.Dataset":
    """Add the parameters that have no prior of their own."""
    birth, death = draws["speciation_rate"], draws["extinction_rate"]
    return draws.assign(net_diversification=birth - death, turnover=death / birth)
