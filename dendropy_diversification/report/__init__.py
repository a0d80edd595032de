"""Results as HTML: a self-contained report, and the summary that notebooks show."""

from dendropy_diversification.report.notebook import summary_html
from dendropy_diversification.report.page import write_report

__all__ = ["summary_html", "write_report"]
