"""What the header and the flags of a Paleobiology Database download say."""

from dataclasses import replace

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.fossils.io.columns import Columns
from dendropy_diversification.fossils.io.sources import REPLACED
from dendropy_diversification.fossils.record import Aside
from dendropy_diversification.fossils.timescale import interval_bounds
from dendropy_diversification.io.tables import is_number, name_key
from dendropy_diversification.io.units import convert_ages

# The database's numbers for the units of the ICS chart: runs of names, from the number given.
_RUNS = {
    1: "Cenozoic Mesozoic Paleozoic",
    12: "Quaternary Tertiary Cretaceous Jurassic Triassic Permian Carboniferous Devonian Silurian "
    "Ordovician Cambrian",
    25: "Neogene Paleogene Pennsylvanian Mississippian LateOrdovician MiddleOrdovician "
    "EarlyOrdovician Holocene Pleistocene Pliocene Miocene Oligocene Eocene Paleocene "
    "LateCretaceous EarlyCretaceous LateJurassic MiddleJurassic EarlyJurassic LateTriassic "
    "MiddleTriassic EarlyTriassic",
    49: "Gzhelian Kasimovian Moscovian Bashkirian Serpukhovian Visean Tournaisian LateDevonian "
    "MiddleDevonian EarlyDevonian Pridoli Ludlow Wenlock Llandovery",
    81: "LatePliocene EarlyPliocene LateMiocene MiddleMiocene EarlyMiocene LateOligocene "
    "EarlyOligocene LateEocene MiddleEocene EarlyEocene LatePaleocene EarlyPaleocene",
    96: "Piacenzian Zanclean Messinian Tortonian Serravallian Langhian Burdigalian Aquitanian "
    "Chattian Rupelian Priabonian Bartonian Lutetian Ypresian Thanetian Danian Maastrichtian "
    "Campanian Santonian Coniacian Turonian Cenomanian Albian Aptian Barremian Hauterivian "
    "Valanginian Berriasian Tithonian Kimmeridgian Oxfordian Callovian Bathonian Bajocian Aalenian "
    "Toarcian Pliensbachian Sinemurian Hettangian Rhaetian Norian Carnian Ladinian Anisian",
    751: "Phanerozoic Proterozoic Archean",
    761: "Ediacaran",
    771: "Lopingian Guadalupian Cisuralian",
}
_INTERVALS = {
    str(number): name
    for first, names in _RUNS.items()
    for number, name in enumerate(names.split(), first)
}
# Parameters that keep only some of a taxon's finds, so that its range may end early.
_FILTERS = (
    "cc continent countryname state county plate lngmin lngmax latmin latmax loc envtype lithology "
    "formation stratgroup member strat collid collmatch collre refid researchgroup"
)
# The ages in Ma before which hardly any living species, or genus, has fossils.
_BEFORE_THE_LIVING = {"species": 33.9, "genus": 251.9}


class Download:
    """The lines above the table of a download; there may be none."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        preamble = columns.table.preamble
        self._stated = {name_key(row[0]): ",".join(row[1:]) for row in preamble}
        self._warnings = [" ".join(row[1:]) for row in preamble if row[0] == "Warning:"]
        self._has_parameters = "parameters" in self._stated

    def _parameter(self, *names: str) -> str:
        found = (self._stated[name] for name in names if name in self._stated)
        return next(found, "") if self._has_parameters else ""

    def reading_rules(self) -> Columns:
        """Return the columns, keeping replaced identifications if only those were asked for."""
        if self._parameter("idtype", "identtype") != "orig":
            return self.columns
        rules = tuple(rule for rule in self.columns.source.no_finds if rule != REPLACED)
        return replace(self.columns, source=replace(self.columns.source, no_finds=rules))

    def check_whole(self, notes: list[str]) -> None:
        """Refuse a download that was cut short, and pass on its warnings and filters."""
        n_rows = len(self.columns.table.cells)
        found, returned = (self._stated.get(f"records{key}", "") for key in ("found", "returned"))
        remedy = "Download it again with limit=all and no offset."
        if found.isdigit() and int(found) != n_rows:
            counts = f"The database found {int(found):,} records but the file holds {n_rows:,}"
            if n_rows < int(found) and returned != found:
                raise InputError(f"{counts}: the download was cut short. {remedy}")
            notes.append(f"{counts}." if self._has_parameters else Aside(f"{counts}."))
        elif not found and (
            self._parameter("limit") == str(n_rows) or self._parameter("offset").strip("0")
        ):
            raise InputError(f"The download was cut short by its limit or offset. {remedy}")
        notes += [Aside(f"The database warned: {warning}") for warning in self._warnings]
        if filters := [
            f"{key}={self._parameter(key)}" for key in _FILTERS.split() if self._parameter(key)
        ]:
            notes.append(
                Aside(
                    f"The download keeps only some finds ({name_some(filters)}), so a taxon that "
                    "moves elsewhere counts as extinct."
                )
            )

    def limits(self, unit: str, notes: list[str]) -> tuple[float | None, float | None]:
        """Return the old and young limits that the download was asked for, where it states them."""
        start, end = (
            float(age.replace(",", ".")) if is_number(age := self._parameter(key)) else None
            for key in ("maxma", "minma")
        )
        numbers = self._parameter("intervalid").replace("int:", "")
        if names := self._parameter("interval") or numbers:
            listed = [name.strip() for name in names.replace("-", ",").split(",")]
            units = [interval_bounds(_INTERVALS.get(name, name)) for name in listed]
            known = [unit for unit in units if unit]
            if len(known) == len(units):
                start = self._own_age(max(unit[0] for unit in known), "max_age")
                end = self._own_age(min(unit[1] for unit in known), "min_age")
            elif numbers:
                notes.append(
                    Aside(
                        f"The download's interval_id {numbers} is not known, so its limits were "
                        "not used. Give them as start_age and end_age."
                    )
                )
            else:
                notes.append(
                    f"The download's interval {names!r} is not on the ICS chart: not used."
                )
        ages = [
            f"{word} {age:g}" for word, age in (("from", start), ("to", end)) if age is not None
        ]
        if ages:
            notes.append(f"The download was limited in time, {' '.join(ages)} Ma.")
        return start and convert_ages(start, "Ma", unit), end and convert_ages(end, "Ma", unit)

    def _own_age(self, boundary: float, role: str) -> float:
        """Return the download's age for a boundary: it may follow an older edition of the chart."""
        columns = self.columns
        if not columns.has(role, "early_interval"):
            return boundary
        names, side = columns.text("early_interval"), int(role == "min_age")
        if side and "late_interval" in columns:
            late = columns.text("late_interval")
            names = late.mask(late == "", names)
        meeting = [
            n for n in names.unique() if (unit := interval_bounds(n)) and unit[side] == boundary
        ]
        ages = columns.numbers(role)[names.isin(meeting)].mode()
        return float(ages.iloc[0]) if len(ages) else boundary

    def check_survivors(self, end: float, rank: str, none_living: bool) -> None:
        """Refuse a download that chose its taxa by their fate, and ends at `end` Ma."""
        choice = self._parameter("extant").casefold()
        remedy = "Download it again without that parameter"
        if choice in ("1", "yes", "true", "on"):
            raise InputError(
                f"The download holds only living taxa (its parameter extant is {choice}), so it "
                f"cannot show extinction. {remedy}."
            )
        harmless = none_living or end >= _BEFORE_THE_LIVING.get(rank or "species", float("inf"))
        if choice in ("0", "no", "false", "off") and not harmless:
            raise InputError(
                f"The download leaves out the living taxa (its parameter extant is {choice}), "
                f"which would make extinction seem higher than it is. {remedy}; or, if the clade "
                "has no living members, pass extant=[]."
            )

    def note_form_taxa(self, notes: list[str]) -> None:
        """Point out tracks and eggs, whose taxa are not biological species."""
        if self.columns.has("flags", "occurrence") and (
            n := self.columns.text("flags").str.contains("[IF]").sum()
        ):
            notes.append(
                f"{n:,} rows of the file are flagged as trace fossils or form taxa, and were "
                "treated like the rest. Download with pres=regular to leave them out."
            )
