"""What the settings of format 1 meant."""

from typing import Any

from dendropy_diversification.clads.priors import PAPERS_LOG_ALPHA, ClaDSPrior
from dendropy_diversification.inference.runtime.settings import encode

_ADDED = {"jumps": False, "trend": False, "fossil_intervals": None}


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Spell out the default prior of log alpha, which was the paper's, and later settings."""
    prior = settings["prior"]
    if prior == "default":
        prior = encode(ClaDSPrior())
    if isinstance(prior, dict) and prior["prior"]["log_alpha"] is None:
        prior = {"prior": prior["prior"] | {"log_alpha": encode(PAPERS_LOG_ALPHA)}}
    if isinstance(prior, dict):
        prior = {"prior": encode(ClaDSPrior())["prior"] | prior["prior"]}
    return _ADDED | settings | {"prior": prior}
