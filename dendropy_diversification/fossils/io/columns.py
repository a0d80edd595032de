"""What each column of a table of fossils holds, told from its heading."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, name_some
from dendropy_diversification.fossils.io.sources import (
    DARWIN_CORE,
    OWN,
    SOURCES,
    TIME_LEVELS,
    Source,
    find_source,
)
from dendropy_diversification.fossils.timescale import is_present
from dendropy_diversification.io.tables import SPREADSHEET_ERRORS, Table, as_labels, name_key
from dendropy_diversification.io.units import SPELLINGS

HIGHER_RANKS = ("phylum", "class", "order", "family")
LINEAGE = ("kingdom", *HIGHER_RANKS)
APPEARANCES = ("first_max", "first_min", "last_max", "last_min")
NUMERIC_AGES = (("max_age", "min_age"), APPEARANCES, ("first", "last"), ("age",))
"""The groups of roles that can date a row by numbers."""

_NAMED_AGES = (
    tuple(f"{end}_{level}" for level in TIME_LEVELS for end in ("early", "late")),
    ("first_interval", "last_interval"),
)
_ACCEPTED = "acceptedname matchedname acceptedscientificname acceptednameusage validname "
_ACCEPTED += "acceptedtaxon validtaxon currentname"
_ACCEPTED_SPECIES = "acceptedspecies validspecies resolvedspecies"
_ACCEPTED_GENUS = "acceptedgenus validgenus resolvedgenus"
_WRITTEN_SPECIES = "speciesname species specificepithet speciesepithet epithet specificname sp"
_SPECIES = f"{_ACCEPTED_SPECIES} {_WRITTEN_SPECIES}"
_WRITTEN_GENUS = "genus genusname genericname gen"
_GENUS = f"{_ACCEPTED_GENUS} {_WRITTEN_GENUS}"

# For each role, the headings that stand for it, best first, as `name_key` gives them.
_TEXT_HEADINGS = {
    "taxon": f"{_ACCEPTED} {_ACCEPTED_SPECIES} taxon taxonname taxa scientificname genusspecies "
    f"binomial {_WRITTEN_SPECIES} identifiedname name {_GENUS}",
    "genus": _GENUS,
    "written_genus": _WRITTEN_GENUS,
    "written_species": f"{_WRITTEN_SPECIES} taxon taxonname scientificname",
    "species": _SPECIES,
    "identified": "identifiedname taxonname scientificname taxon originalname",
    "rank": "acceptedrank matchedrank taxonrank rank identifiedrank",
    "identified_rank": "identifiedrank taxonrank",
    "identifier": "acceptedno matchedno taxonid taxonno",
    "genus_identifier": "genusno genusid genuskey",
    "extant": "extant isextant living alive status extinct isextinct isliving isalive",
    "collection": "collection collectionno collectionid collno site siteid locality localityid",
    "occurrence": "occurrenceno occurrenceid",
    "count": "count counts noccurrences occurrences",
    "abundance": "abundance abund abundvalue relativeabundance individualcount organismquantity "
    "nisp mni specimens nspecimens numberofspecimens individuals nindividuals",
    "presence": "occurrencestatus presence presenceabsence presentabsent presabs",
    "age_unit": "ageunit ageunits timeunit timeunits",
    "unit": "unit units",
    "qualifier": "qualifier speciesqualifier identificationqualifier",
    "flags": "flags",
    "early_interval": "earlyinterval maxinterval earlystage maxstage interval stage",
    "late_interval": "lateinterval mininterval latestage minstage",
    "first_interval": "intervalmax firstinterval firststage fadinterval fadstage",
    "last_interval": "intervalmin lastinterval laststage ladinterval ladstage",
    **{rank: rank for rank in LINEAGE},
}
_AGE_HEADINGS = {
    "min_age": "minage min mint agemin minimumage minimum youngestage youngest lateage latestage "
    "ageyounger youngerage",
    "max_age": "maxage max maxt agemax maximumage maximum oldestage oldest earlyage earliestage "
    "ageolder olderage",
    "age": "age sampleage",
    "first": "fad firstappearance firstoccurrence oldestoccurrence firstage first fa fo",
    "last": "lad lastappearance lastoccurrence youngestoccurrence lastage last la lo",
    "first_min": "firstappmin firstmin fadmin minfad",
    "first_max": "firstappmax firstmax fadmax maxfad",
    "last_min": "lastappmin lastmin ladmin minlad",
    "last_max": "lastappmax lastmax ladmax maxlad",
}
# These can mean other things, so they are tried only where nothing above dates the rows.
_LOOSE_AGE_HEADINGS = {
    "first": "start startage startdate starttime fadage firstapp origination originationage ts",
    "last": "end endage enddate endtime ladage lastapp extinction extinctionage te",
    "max_age": "older baseage bottomage agebase agebottom",
    "min_age": "younger topage agetop",
    "age": "midage meanage medianage midpoint mid calibratedage",
}
# What R and pandas call a column of row names.
_ROW_NAMES = ("", "x", "1", "rownames", "rowname", "unnamed0", "index")
_TIME_SCALE = re.compile(r"(?i)^(age[\W_]+ma[\W_]).*\d{4}\W*$")  # Age (Ma) Gradstein et al. 2012
_BLANKS = frozenset({"NA", "N/A", "n/a", "NaN", "nan", "NULL", "\\N", *SPREADSHEET_ERRORS})

# A heading may carry a unit. Those in Ma or with none come first.
_USUAL = {"": None, "ma": "Ma", "mya": "Ma", "myr": "Ma"}
_OTHERS = {key: unit for key, unit in SPELLINGS.items() if key not in (*_USUAL, "year")}


def with_units(words: str) -> dict[str, str | None]:
    """Return each heading with every way of adding a unit to it, and the unit that this states."""
    usual = {word + key: unit for word in words.split() for key, unit in _USUAL.items()}
    others = {
        form: unit
        for word in words.split()
        for key, unit in (*_OTHERS.items(), ("ma", "Ma"))
        for form in (word + key, f"{word}in{key}", *[key + word] * (key in ("ma", "ka")))
    }
    return usual | others


_AGES = {role: with_units(words) for role, words in _AGE_HEADINGS.items()}
_LOOSE_AGES = {role: with_units(words) for role, words in _LOOSE_AGE_HEADINGS.items()}
_HEADINGS: dict[str, Collection[str]] = {
    **{role: words.split() for role, words in _TEXT_HEADINGS.items()},
    **_AGES,
}
HEADING_UNITS = {
    key: unit for keys in (*_AGES.values(), *_LOOSE_AGES.values()) for key, unit in keys.items()
}
"""The unit, or None, that each known heading of ages states."""

NAME_HEADINGS = frozenset(_HEADINGS["taxon"]).union(
    *(source.headings.get("taxon", "").split() for source in SOURCES)
)
KNOWN_HEADINGS = frozenset().union(
    *_HEADINGS.values(),
    HEADING_UNITS,
    *(words.split() for source in SOURCES for words in source.headings.values()),
    (f"dwc{sign}" for sign in DARWIN_CORE.signs),
)

Overrides = Mapping[str, str | None]
Roles = dict[str, list[int]]


def heading_key(heading: str) -> str:
    """Return a heading's `name_key`, without Darwin Core's prefix or a cited time scale."""
    return name_key(_TIME_SCALE.sub(r"\1", re.sub(r"^(dwc|chrono):", "", heading)))


def find_roles(header: Sequence[str], overrides: Overrides) -> Roles:
    """Return, for each role, the positions of the columns with the best heading for it."""
    keys = [heading_key(heading) for heading in header]
    source = find_source(keys)
    for role in overrides:
        check_choice("columns", role, {**_HEADINGS, **source.headings})
    roles = {role: _named(header, name) for role, name in overrides.items() if name is not None}
    taken = {keys[at] for positions in roles.values() for at in positions}.union(source.ignored)
    free: Roles = {}
    for at, key in enumerate(keys):
        if key not in taken:
            free.setdefault(key, []).append(at)
    closed = {*overrides, *_rivals(roles)}

    def fill(role: str, known: Collection[str]) -> None:
        best = next((key for key in known if key in free), None)
        if best is not None and role not in closed:
            roles.setdefault(role, free[best])

    for role, words in source.headings.items():
        fill(role, words.split())
    for role, known in _HEADINGS.items():
        fill(role, known)
    if roles.get("min_age", []) == roles.get("late_interval"):
        # Run together, "latest age" and "late stage" are one heading.
        del roles["late_interval" if "max_age" in roles else "min_age"]
    if not is_dated(roles) or roles.keys() & overrides.keys() & {"first", "last"}:
        for role, known in _LOOSE_AGES.items():
            fill(role, known)
        for pair in ({"first", "last"}, {"max_age", "min_age"}):
            if len(ends := roles.keys() & pair) == 1 and not ends & overrides.keys():
                del roles[ends.pop()]
    if is_dated(roles):
        fill("presence", ["present"])  # In a matrix, this is the last bin.
    _settle_names(roles, keys, overrides)
    return roles


def _named(header: Sequence[str], heading: object) -> list[int]:
    """Find the column that the user names: as it is spelt, else whatever its case and spacing."""
    exact = [at for at, name in enumerate(header) if name == str(heading)]
    if found := exact or [
        at for at, name in enumerate(header) if name_key(name) == name_key(heading)
    ]:
        return found
    raise InputError(f"There is no column {heading!r}, only {name_some(header, 20)}.")


def _rivals(chosen: Collection[str]) -> set[str]:
    """Return the roles that could date the rows in place of those that the user chose."""
    groups = [group for group in NUMERIC_AGES + _NAMED_AGES if set(group) & set(chosen)]
    if not groups:
        return set()
    # Names of intervals only refine a pair of numbers, so they may stay beside one.
    refined = any(group in NUMERIC_AGES[:-1] for group in groups)
    rivals = NUMERIC_AGES + (() if refined else _NAMED_AGES)
    coarser = _NAMED_AGES[0][2:]
    return {role for group in rivals if group not in groups for role in group}.union(coarser)


def is_accepted(key: str) -> bool:
    """Say whether a heading is that of a database's accepted names."""
    return key in (*_ACCEPTED.split(), "mna", "tna", "acn")


def is_revised(key: str) -> bool:
    """Say whether a heading is that of accepted names, or of their genera or species."""
    return key in f"{_ACCEPTED} {_ACCEPTED_SPECIES} {_ACCEPTED_GENUS}".split()


def _settle_names(roles: Roles, keys: Sequence[str], overrides: Overrides) -> None:
    """Keep, of the columns about names, those that speak of the one that gives the taxon."""
    if "taxon" not in overrides and overrides.get("species"):
        roles["taxon"] = roles["species"]
    elif "taxon" not in roles and "taxon" not in overrides and "genus" in roles:
        roles["taxon"] = roles["genus"]
    taxon = keys[roles["taxon"][0]] if "taxon" in roles else ""
    unrelated = set()
    if "taxon" in overrides and "taxon" in roles:
        unrelated |= {"identified", "written_genus", "written_species"}
        if taxon in _SPECIES.split() or overrides.get("genus"):
            roles["species"] = roles["taxon"]
        else:
            unrelated.add("species")
    if not is_accepted(taxon):
        unrelated |= {"identified", "identified_rank", "difference"}
    if taxon in f"{_SPECIES} {_GENUS}".split():
        unrelated.add("identifier")
    for role in ("rank", "identifier"):
        # The database gives a rank and a number for each of its names, and for no other column.
        owner = re.match(
            "accepted|matched|identified", keys[roles[role][0]] if role in roles else ""
        )
        if owner and taxon != f"{owner[0]}name":
            unrelated.add(role)
    for role in unrelated - overrides.keys():
        roles.pop(role, None)


def is_dated(roles: Collection[str]) -> bool:
    """Say whether the rows have ages; if not, the columns may be the bins of a matrix."""
    return any(role in _AGE_HEADINGS or role.endswith("_interval") for role in roles)


def is_row_names(heading: str) -> bool:
    """Say whether a first column is headed as R and pandas head their row names."""
    return name_key(heading) in _ROW_NAMES


def is_about_status(heading: str) -> bool:
    """Say whether a heading, such as genus_status, could be that of a status."""
    return re.search("status|extant|extinct|living|alive", name_key(heading)) is not None


def needed_columns(header: Sequence[str], overrides: Overrides) -> list[int]:
    """Return the positions of the columns that may decide what the record's fossils are."""
    roles = find_roles(header, overrides)
    if not is_dated(roles) or "taxon" not in roles:
        return list(range(len(header)))
    needed = {at for positions in roles.values() for at in positions}
    needed |= {at for at, heading in enumerate(header) if is_about_status(heading)}
    return sorted(needed)


def no_ages(header: Sequence[str]) -> str:
    """Say what was looked for, what was found, and how to name the columns of ages."""
    return (
        "No ages were found. They need a pair of columns headed like min_age and max_age, FAD and "
        "LAD, or early_interval and late_interval, or one headed like age or stage; the table has "
        f"{name_some(map(repr, header), 20)}. Name them as in columns={{'min_age': 'Top', "
        "'max_age': 'Base'}; the roles for ranges are 'first' and 'last', and for one age 'age'."
    )


@dataclass(frozen=True)
class Columns:
    """A table whose columns are reached by role."""

    table: Table
    roles: Roles
    source: Source = OWN
    overrides: Overrides = field(default_factory=dict)
    units: Mapping[int, str] = field(default_factory=dict)  # from a row under the header

    @classmethod
    def of(cls, table: Table, overrides: Overrides) -> "Columns":
        """Give the table's columns their roles."""
        header = table.header or ()
        source = find_source([heading_key(heading) for heading in header])
        return cls(table, find_roles(header, overrides), source, overrides)

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def has(self, *roles: str) -> bool:
        """Say whether there is a column for each of the roles."""
        return all(role in self.roles for role in roles)

    def position(self, role: str) -> int:
        """Return the role's column, refusing two that share a heading and disagree."""
        first, *others = self.roles[role]
        if any(not self.table.cells[first].equals(self.table.cells[at]) for at in others):
            spellings = {(self.table.header or ())[at] for at in self.roles[role]}
            choice = f"Choose one, as in columns={{{role!r}: {self.heading(role)!r}}}."
            raise InputError(
                f"There is more than one {self.table.heading(first)}, and they differ. "
                + (choice if len(spellings) > 1 else "Rename or remove all but one.")
            )
        return first

    def heading(self, role: str) -> str:
        """Return the heading as the table spells it."""
        return (self.table.header or ())[self.roles[role][0]]

    def key(self, role: str) -> str:
        """Return the heading as `heading_key` gives it."""
        return heading_key(self.heading(role))

    def text(self, role: str) -> pd.Series:
        """Return the role's cells, empty where a program wrote NA or a spreadsheet an error."""
        values = self.table.text(self.position(role))
        return values.mask(values.isin(_BLANKS), "")

    def hint(self, role: str) -> pd.Series:
        """Return cells that only support the reading, and so are never refused."""
        values = as_labels(self.table.cells[self.roles[role][0]])
        return values.mask(values.isin(_BLANKS), "")

    def numbers(self, role: str) -> pd.Series:
        """Return the role's cells as floats. "Recent" and the like are 0."""
        at = self.position(role)
        cells = self.table.cells[at]
        if cells.dtype == object and (words := list(filter(is_present, cells.unique()))):
            zeroed = self.table.cells.copy(deep=False)
            zeroed[at] = cells.mask(cells.isin(words), "0")
            return replace(self.table, cells=zeroed).numbers(at)
        return self.table.numbers(at)
