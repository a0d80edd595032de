"""A resolved model as the arrays that are saved with its fit.

Loading runs none of the rules that chose the window, rows, intervals and priors, so improving a
rule leaves saved results as they were.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dendropy_diversification.fbd import rivals
from dendropy_diversification.fbd.dated_trees import Events
from dendropy_diversification.fbd.hypotheses import Hypotheses
from dendropy_diversification.fbd.intervals import Intervals
from dendropy_diversification.fbd.model import RangeModel, TreeModel
from dendropy_diversification.fbd.priors import FBDPrior, Smoothing
from dendropy_diversification.fbd.window import Window
from dendropy_diversification.fossils.record import COLUMNS, FossilRecord
from dendropy_diversification.inference.runtime.checkpoints import (
    KEPT,
    State,
    as_array,
    from_array,
    nest,
    unnest,
)
from dendropy_diversification.inference.runtime.settings import decode, encode
from dendropy_diversification.io.curves import curves_from_arrays, curves_to_arrays

_PREFIX = f"{KEPT}.model"
_PLAIN = ("conditioned", "oldest", "pace", "unit", "notes")
_ROW_COLUMNS = ("min_age", "max_age", "extant")  # those that the window changes
_EVENT_AGES = ("splits", "fossils", "last_finds")
_HYPOTHESES = ("diversity_dependence", "trait_names", "age_dependence")


def pack_model(model: RangeModel | TreeModel) -> State:
    """Names and collections are left to the record, which is saved beside it."""
    text = {name: getattr(model, name) for name in (*_PLAIN, "prior", "splits")}
    text |= {name: getattr(model, name)._asdict() for name in ("window", "intervals", "smoothing")}
    if isinstance(model, RangeModel):
        text |= {"sampling": model.sampling, "taxon_columns": list(model.taxa)}
        arrays = {"row": model.rows.index.to_numpy(np.int32), "unknown": model.unknown}
        hypotheses = model.hypotheses
        text["hypotheses"] = {name: getattr(hypotheses, name) for name in _HYPOTHESES}
        text |= {"n_unlisted": model.n_unlisted, "is_searched": model.is_searched}
        arrays["extent"] = np.array(model.extent)
        arrays |= {"pulse_ages": model.pulse_ages, "traits": hypotheses.traits.ravel()}
        arrays |= curves_to_arrays(hypotheses.curves) | rivals.to_arrays(hypotheses.rivals)
        arrays |= curves_to_arrays({"effort": model.effort} if model.effort else {}, "effort")
        arrays |= nest("rows", {name: model.rows[name].to_numpy() for name in _ROW_COLUMNS})
        arrays |= nest("taxa", {name: model.taxa[name].to_numpy() for name in model.taxa})
    else:
        events = model.events._asdict()
        arrays = {name: events.pop(name) for name in _EVENT_AGES} | {"node_ages": model.node_ages}
        text["events"] = events
    return nest(_PREFIX, arrays | {"text": as_array(encode(text))})


def unpack_model(
    data: Mapping[str, np.ndarray], record: FossilRecord | None
) -> RangeModel | TreeModel:
    """The model that `pack_model` was given. `record` is None for a tree."""
    arrays = unnest(_PREFIX, data)
    text = from_array(arrays["text"])
    intervals = text["intervals"] | {"boundaries": np.array(text["intervals"]["boundaries"], float)}
    shared: dict[str, Any] = {name: text[name] for name in _PLAIN} | {
        "window": Window(**text["window"]),
        "intervals": Intervals(**intervals),
        "prior": decode(text["prior"], FBDPrior),
        "splits": np.array(text["splits"], float),
        "smoothing": Smoothing(**text["smoothing"]),
    }
    if record is None:
        events = Events(**{name: arrays[name] for name in _EVENT_AGES} | text["events"])
        return TreeModel(**shared, events=events, node_ages=arrays["node_ages"])
    rows = record.occurrences.filter(COLUMNS).iloc[arrays["row"]].assign(**unnest("rows", arrays))
    names = pd.Index(rows["taxon"].unique().tolist(), name="taxon")
    taxa = pd.DataFrame(unnest("taxa", arrays), names)[text["taxon_columns"]]
    return RangeModel(
        **shared,
        sampling=text["sampling"],
        rows=rows,
        taxa=taxa,
        unknown=arrays["unknown"],
        pulse_ages=arrays["pulse_ages"],
        effort=curves_from_arrays(arrays, "effort").get("effort"),
        n_unlisted=text["n_unlisted"],
        hypotheses=Hypotheses(
            curves_from_arrays(arrays),
            rivals.from_arrays(arrays),
            traits=arrays["traits"].reshape(len(taxa), len(text["hypotheses"]["trait_names"])),
            **text["hypotheses"],
        ),
        is_searched=tuple(text["is_searched"]),
        extent=tuple(arrays["extent"].tolist()),
    )
