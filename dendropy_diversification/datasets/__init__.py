"""Example data: simulated ones that come with the package, and real ones to download."""

from dendropy_diversification.datasets.bundled import (
    TREE_SAMPLING_FRACTION,
    example_path,
    load_fossils,
    load_tree,
)
from dendropy_diversification.datasets.remote import (
    Dataset,
    fetch_birds,
    fetch_dinosaurs,
    fetch_primates,
)

__all__ = [
    "TREE_SAMPLING_FRACTION",
    "Dataset",
    "example_path",
    "fetch_birds",
    "fetch_dinosaurs",
    "fetch_primates",
    "load_fossils",
    "load_tree",
]
