"""Traits and clades, as people give them."""

import dendropy
import numpy as np
import pandas as pd
import pytest

import dendropy_diversification as dd
from dendropy_diversification.trees.clades import Clades
from dendropy_diversification.trees.flat import flatten

TREE = dendropy.Tree.get(
    data="(((Aus_a:1,Aus_b:1)95:1,Bus_c:2)Left:1,(Cus_d:1,Cus_e:1):2);",
    schema="newick",
    preserve_underscores=True,
)
ROWS = ["Aus a,1.5,seeds", "aus_b,2,Seeds", "Bus c,NA,none", "Cus d,4,", "Dus z,9,fruit"]


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    "lines",
    [
        ["species,mass,diet", *ROWS],
        ["Table S1", "", "species,mass,diet", *ROWS, ROWS[0]],
        ["Taxon;mass;diet", *(row.replace(",", ";").replace(".", ",") for row in ROWS)],
        [",species,mass,diet", *(f"{k},{row}" for k, row in enumerate(ROWS))],
        ["genus,epithet,mass,diet", *(row.replace(" ", ",").replace("_", ",") for row in ROWS)],
        ROWS,
    ],
)
def test_forms_of_one_table(file, lines):
    mass, diet = (column for _, column in dd.read_traits(file(*lines), TREE).items())
    np.testing.assert_array_equal(mass, [1.5, 2, np.nan, 4, np.nan])
    assert list(diet.cat.categories) == ["none", "seeds"]
    assert list(diet.cat.codes) == [1, 1, 0, -1, -1]


def test_a_first_row_of_words_is_not_lost(file):
    traits = dd.read_traits(file("Aus_a,red", "Aus_b,blue", "Bus_c,red"), TREE)
    assert list(traits.iloc[:3, 0]) == ["red", "blue", "red"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["species,mass", "Aus a,1", "Aus b,2", "Aus a,3"], "more than one value of mass to Aus_a"),
        (["species,mass", "Aus a,1", "Aus b,2 g", "Bus c,3"], "row 3.*discrete='mass'"),
        (["species,mass", "x,1", "y,2"], "names none of the tree's tips"),
        (["species,mass,mass", "Aus a,1,2"], "repeats the heading"),
        (["species", "Aus_a", "Aus_b"], "no other column"),
    ],
)
def test_faulty_tables(file, lines, cause):
    with pytest.raises(dd.InputError, match=cause):
        dd.read_traits(file(*lines), TREE)


def test_values_are_finite_and_never_matched_by_position():
    for unnamed in ([1, 2, 3, 4, 5], pd.Series([1, 2, 3, 4, 5])):
        with pytest.raises(dd.InputError, match="by position"):
            dd.read_traits(unnamed, TREE)
    with pytest.raises(dd.InputError, match="infinite for Aus_a"):
        dd.read_traits({"Aus_a": -np.inf, "Aus_b": 1}, TREE)


def test_ways_to_give_clades(file):
    left, right = ["Aus_a", "Aus_b", "Bus_c"], ["Cus_d", "Cus_e"]
    by_tip = dict.fromkeys(left, "Left") | dict.fromkeys(right, "Cus")
    taxonomy = file("Order,Family3,Name", *(f"O,{group},{tip}" for tip, group in by_tip.items()))
    for given in (taxonomy, str(taxonomy), by_tip, pd.Series(by_tip), ["Left", "Cus"], [1, right]):
        assert dd.read_clades(given, TREE) == {"Left": left, "Cus": right}
    assert dd.read_clades(taxonomy, TREE, rank="order") == {"O": left + right}
    assert dd.read_clades(None, TREE) == dd.read_clades(left, TREE) == {"Left": left}
    assert list(dd.read_clades(None, TREE, rank="Genus")) == ["Aus", "Bus", "Cus"]
    assert dd.read_clades({"x": ["Aus a", "Bus c"]}, TREE, mrca=True) == {"x": left}
    for given, cause in [({"x": ["Aus_q"]}, "Aus_q"), ({"x": []}, "at least one"), ([99], "99")]:
        with pytest.raises(dd.InputError, match=cause):
            dd.read_clades(given, TREE)
    with pytest.raises(dd.InputError, match="Choose one with rank="):
        dd.read_clades(file("species,a,b", "Aus a,x,y", "Aus b,x,z"), TREE)


def test_names_of_clades():
    clades = Clades(flatten(TREE))
    assert [clades.name(k) for k in (0, 1, 2, 3)] == ["Aus a + Cus e", "Left", "Aus", "Aus a"]
    groups = {"F": np.arange(3), "G": np.arange(3, 5)}
    assert [clades.name(k, groups) for k in (0, 2, 6)] == ["F + G", "most of F", "G"]


@pytest.mark.parametrize("values", [[3, 1, np.nan, 4, 1.5], [0, 1, 1, np.nan, 0], [np.nan] * 5])
@pytest.mark.parametrize("name", [None, "mass", 7, ""])
def test_a_table_of_exactly_the_tips_is_read_like_any_other(values, name):
    exact = pd.Series(values, flatten(TREE).tip_labels[::-1], float, name)
    for given in (exact, exact.to_frame()):
        longer = given.reindex([*given.index, "Dus_z"])
        if name == "" and np.isnan(values).all():
            with pytest.raises(dd.InputError, match="no other column"):
                dd.read_traits(given, TREE)
        else:
            pd.testing.assert_frame_equal(dd.read_traits(given, TREE), dd.read_traits(longer, TREE))
