"""What a record keeps beside its fossils, and that the release's records stay as they were."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dendropy_diversification as dd
from dendropy_diversification.cli import main
from dendropy_diversification.inference.runtime.checkpoints import digest
from dendropy_diversification.io import tables
from tests.inference.cases import fossils

from .conftest import DATA, dropped, noted, rows, statuses

TRAITS = (
    "taxon,min_ka,max_ka,site,mass,diet,code,flies,diet,collection / "
    "Aus bus,1,2,x,1.5,leaves,007,TRUE,a,p / Aus sp.,1,2,x,9,,008,TRUE,b,p / "
    "Aus bus,1,2,x,1.5,leaves,009,TRUE,c,p / Aus cf. cus,3,4,y,NA,,010,FALSE,d,q / "
    "Aus bus,0,0,,,,011,TRUE,e,"
)


def test_other_columns_follow_their_rows(read):
    kept = read(TRAITS, columns={"collection": "site"}).occurrences.iloc[:, 5:]
    assert kept.astype(object).fillna("").to_dict("list") == {
        "mass": [1.5, ""],
        "diet": ["leaves", ""],
        "code": ["007", "010"],
        "flies": [True, False],
        "diet.1": ["a", "d"],
        "collection.1": ["p", "q"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "taxon,fad,lad,diet / a,5,4,meat / b,3,2,fish",
        "taxon,Danian,Selandian,diet / a,1,1,meat / b,0,1,fish",
    ],
)
def test_ranges_and_matrices_keep_theirs(read, text):
    kept = read(text, extant=["b", "c"]).occurrences
    assert kept.groupby("taxon")["diet"].first().dropna().to_dict() == {"a": "meat", "b": "fish"}


def test_a_frames_columns_of_any_type_are_kept():
    odd = {"flies": pd.array([True, None], "boolean"), "parts": [["jaw"], 1], "n": [1, 2]}
    record = dd.read_fossils(pd.DataFrame({"taxon": "a", "age": [1, 2], **odd}))
    kept = dd.FossilRecord.from_arrays(record.to_arrays()).occurrences.fillna({"flies": -1})
    assert kept[list(odd)].to_numpy().tolist() == [[1, "['jaw']", 1], [-1, "1", 2]]


def test_other_columns_give_way_at_the_limit_of_cells(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 10)
    record = read("taxon,age,a,b,c / x,1,1,1,1 / x,2,1,1,1")
    assert len(record.occurrences.columns) == 3 and noted(record, "other columns")


def test_all_of_a_record_survives_its_arrays_and_what_is_only_kept_leaves_its_identity(read):
    record = read(TRAITS)
    assert dropped(record) == {3: "", 4: "Aus bus", 5: "Aus cus", 6: "Aus bus"}
    arrays = record.to_arrays()
    assert all(array.ndim == 1 and array.dtype.kind in "iuf" for array in arrays.values())
    again = dd.FossilRecord.from_arrays(arrays)
    pd.testing.assert_frame_equal(again.occurrences, record.occurrences, check_column_type=False)
    pd.testing.assert_frame_equal(again.dropped, record.dropped)
    assert (again.unit, again.notes) == ("ka", record.notes)
    assert identity(again) == identity(record) == identity(read(TRAITS.replace("leaves", "fish")))


@pytest.mark.parametrize("file", sorted(path.name for path in DATA.glob("*.[ct]sv")))
def test_every_row_is_kept_or_listed(file, tmp_path):
    separator = "," if file.endswith("csv") else "\t"
    lines = (DATA / file).read_text().splitlines()
    start = lines.index('"Records:"') + 1 if '"Records:"' in lines else 0
    numbered = [f"{line}{separator}{n}" for n, line in enumerate(lines[start + 1 :], start=2)]
    (tmp_path / file).write_text("\n".join([f"{lines[start]}{separator}line", *numbered]))
    options = {
        "two_age_columns.csv": {"columns": {"min_age": "MinAge", "max_age": "MaxAge"}},
        "bins_table.csv": {"columns": {"taxon": "interval_name"}, "sampling": "ranges"},
    }.get(file, {})
    record = dd.read_fossils(tmp_path / file, drop_invalid=True, **options)
    assert {*record.occurrences["line"], *record.dropped["row"]} == set(range(2, len(numbered) + 2))


def identity(record):
    return digest({k: v for k, v in record.to_arrays().items() if not k.startswith("kept.")})[:16]


def test_the_releases_arrays_open_under_no_rule_of_todays():
    fields = {"sampling": "occurrences", "start_age": None, "end_age": None, "notes": ["Old."]}
    text = json.dumps({"labels": {"taxon": ["indet. indet.", "#N/A"]}, "fields": fields})
    arrays = {
        "min_age": np.array([1.0, 0]),
        "max_age": np.array([2.0, 0]),
        "taxon": np.array([0, 1], np.int32),
        "extant": np.array([0, 1], np.uint8),
        "text": np.frombuffer(text.encode(), np.uint8),
    }
    record = dd.FossilRecord.from_arrays(arrays)
    assert rows(record) == [("indet. indet.", 2, 1), ("#N/A", 0, 0)]
    assert (statuses(record), record.unit) == ({"indet. indet.": False, "#N/A": True}, "Ma")
    assert digest(record.to_arrays()) == digest(arrays)


# A checkpoint resumes only if these stand. They were computed with version 0.1.1.
def test_the_releases_identities_stand():
    assert identity(dd.read_fossils(dd.datasets.example_path("fossils"))) == "f921f989d71247bb"
    assert identity(dd.read_fossils(fossils())) == "13e3e0785a3ed95f"
    assert identity(dd.read_fossils(DATA / "pbdb_warning.csv")) == "9faa9cbbf768bc77"


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("pbdb/canidae.csv", {}, "78c6381b20b2605c"),
        ("pbdb/dinoviz_preamble.csv", {}, "c9f8ba3d7886e775"),
        ("pbdb/procolophonids_small.csv", {}, "73fba6326dcec7e6"),
        ("pbdb/pterosauria_preamble.csv", {"rank": "genus"}, "515d71453445e5db"),
        ("pbdb/triassic_excel_bom.csv", {}, "bbb3975e9dc1de5e"),
        ("pyrate/Ursidae.txt", {}, "67f3ddb69b9a73eb"),
        ("pyrate/marine_mammal_genera.tsv", {}, "ce8a7d22fe5439ce"),
        ("pyrate/carnivora_occurrences.tsv", {"unmarked": "extinct"}, "f9d6ec3fba38485f"),
        ("revbayes/dinosaur_ranges.tsv", {"sampling": "ranges"}, "a6904254a247d0c4"),
        ("truth/corals_triassic_jurassic.tsv", {}, "d83f7d95a01559c7"),
    ],
)
def test_the_releases_identities_stand_for_real_files(shared, file, options, expected):
    assert identity(dd.read_fossils(shared / "data/fossils" / file, **options)) == expected


def test_the_command_lists_dropped_rows_and_saves_them(tmp_path):
    table = fossils().assign(mass=2.5)
    table.loc[1, "taxon"] = "indet."
    table.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "bins.txt").write_text("age (years)\n5000\n")
    options = f"--time-unit ka --unmarked extinct --max-time 1 --jobs 1 --out {tmp_path / 'out'}"
    paths = [str(tmp_path / "a.csv"), "--intervals", str(tmp_path / "bins.txt")]
    result = CliRunner().invoke(main, ["fbd", *paths, *options.split(), "--method", "augmentation"])
    assert result.exit_code in (0, 3), result.output
    listed = pd.read_csv(tmp_path / "out/dropped.csv")
    assert listed[["row", "name"]].to_numpy().tolist() == [[3, "indet."]]
    assert pd.read_csv(tmp_path / "out/rates.csv")["min_age"][0] == 5
    record = dd.load(tmp_path / "out/fit.nc").record_
    assert (record.unit, dropped(record), set(record.occurrences["mass"])) == ("ka", {3: ""}, {2.5})
