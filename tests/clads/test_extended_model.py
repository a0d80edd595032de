"""ClaDS1, fossils, covariates and jumps under known parameters: likelihood, draws and simulator."""

import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import dendropy_diversification as dd
from benchmarks.clads_by_hand import Clade, Model, TooLarge
from benchmarks.clads_extensions_calibration import read
from dendropy_diversification.clads import fixed
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.draws import JUMPED, Observer
from dendropy_diversification.clads.known import known_model
from dendropy_diversification.clads.parameters import CORE
from dendropy_diversification.clads.quadrature.grids import Accuracy
from dendropy_diversification.clads.quadrature.likelihood import Likelihood
from tests.clads.helpers import (
    SIX_TIPS,
    TWELVE_TIPS,
    assert_agree,
    independent_mean,
    newick,
    portable_loops,
)
from tests.clads.twins import extended_log_likelihood

FOSSILS = "((((A:1,s:0):0.6,f:0.9):0.4,t:0):1,(B:2.2,(g:0.3,u:0):0.8):0.8);"
EXTINCT = "((a:1,b:0.4):0.7,((c:0.5,s:0):0.3,d:1.1):0.4);"
CURVE = pd.Series([0.5, -1, 1, 0], [0, 1, 2, 6])
USUAL = {"lambda0": 0.8, "sigma": 0.35, "alpha": 0.85}
JUMPS = {"jump_probability": 0.15, "jump_sigma": 1.1}
PACE = {"covariates": {"x": CURVE}, "effects": {"x": 0.6, "time": -0.15}}
BY_INTERVAL = {"fossil_rate": [0.2, 0.7], "fossil_intervals": [1.3]}
MODELS = {
    "covariate": USUAL | PACE | {"epsilon": 0.5},
    "jumps": USUAL | JUMPS | {"epsilon": 0.3},
    "jumps, near critical": USUAL | JUMPS | {"epsilon": 0.95},
    "clads1": USUAL | {"mu": 0.4},
    "fossils": USUAL | {"epsilon": 0.4, "fossil_rate": 0.5},
    "fossils, near critical": USUAL | {"lambda0": 2.0, "epsilon": 1.0, "fossil_rate": 0.3},
    "everything": USUAL | JUMPS | PACE | BY_INTERVAL | {"epsilon": 0.3, "mu": 0.2},
}
CONSTANT = {"lambda0": 0.8, "sigma": 0, "alpha": 1, "epsilon": 0.3, "mu": 0.2} | PACE | BY_INTERVAL
FRACTION = 0.6


def by_hand(known, age):
    old, young = np.broadcast_to(known.get("fossil_rate", 0), 2)
    effects = known.get("effects", {"x": 0, "time": 0})
    ages = CURVE.index.to_numpy()
    log_paces = effects["x"] * CURVE.to_numpy() + effects["time"] * (age - ages)
    return Model(
        age,
        **{name: known[name] for name in (*USUAL, *JUMPS, "epsilon", "mu") if name in known},
        fraction=FRACTION,
        log_pace=lambda at: float(np.interp(at, ages, log_paces)),
        most_log_pace=log_paces.max(),
        fossil_rate=lambda at: old if at > 1.3 else young,
        most_fossil_rate=max(old, young),
    )


def log_likelihood(text, **known):
    return newick(text).diversification.log_likelihood(**known)


@pytest.mark.parametrize(
    ("name", "text", "end_age"),
    [
        *((name, FOSSILS if "fossil_rate" in MODELS[name] else SIX_TIPS, 0) for name in MODELS),
        ("everything", EXTINCT, 0.75),
    ],
)
def test_the_likelihood_matches_the_plain_twin(name, text, end_age):
    tree, known = newick(text), MODELS[name]
    model = by_hand(known, tree.max_distance_from_root() + end_age)
    expected = extended_log_likelihood(tree, model, end_age, breaks=[1, 1.3, 2])
    ours = log_likelihood(text, **known, sampling_fraction=FRACTION, end_age=end_age)
    assert ours == pytest.approx(expected, abs=0.005)


def test_the_portable_loops_give_the_same_likelihood():
    known = MODELS["fossils, near critical"]
    with portable_loops():
        portable = log_likelihood(FOSSILS, **known)
    assert portable == pytest.approx(log_likelihood(FOSSILS, **known), abs=1e-6)


def test_the_reference_values(shared):
    table = pd.read_csv(shared / "reference" / "clads_extensions_log_likelihood.tsv", sep="\t")
    curve = pd.Series([0, 1, -0.5, 2, 2], [0, 10, 20, 40, 100])
    for row in table.fillna(0).to_dict("records"):
        tree = dd.read_tree(shared / "data" / row.pop("tree"))
        expected = {condition: row.pop(condition) for condition in ("none", "survival")}
        row |= {"covariates": {"x": curve}, "effects": {"x": row.pop("effect")}}
        for condition, value in expected.items():
            ours = tree.diversification.log_likelihood(**row, condition=condition)
            assert ours == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize(("text", "end_age"), [(FOSSILS, 0), (EXTINCT, 0.75)])
@pytest.mark.parametrize(("sigma", "within"), [(0, 1e-9), (0.004, 0.01)])
def test_constant_rates_give_the_range_models_likelihood(text, end_age, sigma, within):
    expected = newick(text).diversification.fbd_log_likelihood(
        speciation=0.8,
        extinction=0.44,
        fossil=[0.2, 0.7],
        intervals=[1.3],
        extant_sampling=FRACTION,
        end_age=end_age,
    )
    known = {"lambda0": 0.8, "sigma": sigma, "alpha": 1, "epsilon": 0.3, "mu": 0.2} | BY_INTERVAL
    ours = log_likelihood(text, **known, sampling_fraction=FRACTION, end_age=end_age)
    assert ours == pytest.approx(expected, abs=within)


def test_constant_rates_under_a_covariate_are_the_limit_of_varying_ones():
    constant, nearly = (log_likelihood(FOSSILS, **CONSTANT | {"sigma": s}) for s in (0, 0.004))
    assert constant == pytest.approx(nearly, abs=0.003)


def test_a_faint_background_agrees_with_the_scaled_tables_for_many_fractions():
    by_tip = dict(zip("ABCDEFGHIJKL", np.geomspace(0.3, 1, 12), strict=True))
    known = USUAL | {"epsilon": 0.4, "sampling_fraction": by_tip}
    faint = log_likelihood(TWELVE_TIPS, **known, mu=1e-9)
    assert faint == pytest.approx(log_likelihood(TWELVE_TIPS, **known), abs=0.005)


def test_both_ways_of_writing_a_sampled_ancestor_agree():
    as_nodes = "((((A:1)s:0.6,f:0.9):0.4)t:1,(B:2.2,(g:0.3)u:0.8):0.8);"
    known = MODELS["fossils"]
    assert log_likelihood(as_nodes, **known) == pytest.approx(log_likelihood(FOSSILS, **known))


def small_clades(known, n_clades, seed):
    rng, model = random.Random(seed), by_hand(known, 2.5)
    while n_clades:
        try:
            clade = Clade(model, rng, most_lives=1500)
        except (TooLarge, RecursionError):
            continue
        if len(clade.tips) <= 25 and not any(0 < age < 1e-3 for age, _ in clade.tips.values()):
            n_clades -= 1
            yield clade


def summaries(rates_alive, first_rate, tip_rates):
    return [
        *(math.log1p(len(rates)) for rates in rates_alive),
        *(math.log(np.mean(rates)) if len(rates) else 0 for rates in rates_alive),
        *(math.log(rate) ** power for rate in (first_rate, *tip_rates) for power in (1, 2)),
    ]


@pytest.mark.parametrize("name", [*MODELS, "constant"])
def test_draws_are_like_the_histories_that_made_the_trees(name):
    """Given the true parameters, a drawn history and the true one are exchangeable."""
    known, rng = MODELS.get(name, CONSTANT), np.random.default_rng(1)
    ages, counted, kept = [1.875, 0.625, 0], [], []
    for clade in small_clades(known, 200, seed=1):
        tree, facts = read(clade)
        rest = {key: value for key, value in known.items() if key not in (*USUAL, "epsilon")}
        core = (known.get(key, 0) for key in (*USUAL, "epsilon"))
        parameters, circumstances = known_model(*core, **rest, end_age=facts.get("end_age", 0))
        data = TreeData.checked(tree, FRACTION, circumstances, keep_floors=True)
        likelihood = Likelihood(data.resolved(0), False, timeline=data.timeline)
        sampler = likelihood.evaluate(parameters, Accuracy(), rng)[1]
        tips = [data.flat.tip_labels[0], data.flat.tip_labels[-1]]
        true_rates = [clade.tips[tip][1] for tip in tips]
        truth = summaries(list(map(clade.alive, ages)), clade.first_rate, true_rates)

        observer = Observer(data, likelihood.tree, 4, (*CORE, "jump_probability"))
        draw = observer.draw(sampler, parameters)
        alive = [[draw["mean_rate"][at]] * draw["n_lineages"][at] for at in (1, 3, 4)]
        drawn = summaries(alive, draw["branch_rate"][0], draw["tip_rate"][[0, -1]])
        counted.append(np.subtract([*drawn, draw[JUMPED][0]], [*truth, clade.first_jumped]))

        lineages = fixed.drawn(sampler).lineages()
        fates = Counter(life.fate for life in clade.lives)
        if sampler.clock is None or not sampler.clock.is_warped:
            drawn = [math.log1p(np.sum(lineages["fate"] == fate)) for fate in (1, 2)]
            drawn += [
                lineages["log_rate"][1:].mean(),
                np.log(lineages["start"] - lineages["end"] + 0.01)[1:].mean(),
            ]
            truth = [math.log1p(fates[fate]) for fate in ("extinct", "unsampled")]
            truth += np.mean(
                [
                    (math.log(life.own_rate), math.log(life.start - life.end + 0.01))
                    for life in clade.lives
                ],
                axis=0,
            ).tolist()
            kept.append(np.subtract(drawn, truth))
    for differences in filter(None, (counted, kept)):
        mean, error = independent_mean(differences)
        assert_agree((mean, error + 1e-3), (0, 0), name)  # rates are kept to 0.2%


def test_the_simulator_matches_the_one_by_hand():
    known, rng = (
        MODELS["everything"] | {"lambda0": 0.5, "jump_sigma": 0.6, "alpha": 0.75},
        random.Random(2),
    )
    theirs, ours = [], []
    for seed in range(300):
        clade = Clade(by_hand(known, 2.5), rng, most_lives=10**6)
        theirs.append([*zip(*clade.tips.values(), strict=True), len(clade.lives)])
        complete, tree = dd.simulate_clads(
            **known, age=2.5, sampling_fraction=FRACTION, random_state=seed
        )
        tips = [tip.annotations.values_as_dict() for tip in tree.leaf_node_iter()]
        ages, rates = ([tip[name] for tip in tips] for name in ("age", "true_tip_rate"))
        ours.append([ages, rates, len(complete.nodes()) - 1 - 2 * np.count_nonzero(ages)])

    def described(rows):
        return independent_mean(
            [
                [np.log(len(ages)), np.mean(ages), np.log(rates).mean(), np.log(n_lives)]
                for ages, rates, n_lives in rows
            ]
        )

    assert_agree(described(ours), described(theirs))


def test_a_complete_tree_holds_its_fossils_and_its_own_density():
    known = MODELS["everything"]
    complete = newick(FOSSILS).diversification.augment(**known, random_state=1)
    tips = {tip.taxon.label: tip for tip in complete.leaf_node_iter()}
    depths = {"s": 2, "f": 2.3, "t": 1, "g": 1.9, "u": 1.6}
    for name, depth in depths.items():
        assert tips[name].annotations.get_value("status") == "fossil"
        assert (tips[name].edge.length, tips[name].distance_from_root()) == (
            0,
            pytest.approx(depth),
        )
    assert tips["A"] in tips["s"].parent_node.leaf_nodes()
    assert tips["f"].sibling_nodes()[0].annotations.get_value("hidden") == 1
    assert np.isfinite(complete.diversification.complete_log_likelihood(**known))


def test_the_density_of_a_small_complete_tree():
    rate = 0.5 * math.exp(0.2)
    tree = newick(
        f"((f[&rate={rate},status=fossil]:0,A[&rate={rate}]:2)[&rate=0.5]:1,B[&rate=0.5]:1.5);"
    )
    ours = tree.diversification.complete_log_likelihood(
        lambda0=0.5, sigma=0, alpha=1, mu=0.1, fossil_rate=0.3, effects={"time": 0.2}
    )
    speciation = 0.5 * (math.expm1(0.6) + math.expm1(0.3)) / 0.2
    assert ours == pytest.approx(math.log(0.1 * 0.3) - 0.4 * 4.5 - speciation)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fossil_rate": 0}, "fossil_tips=True"),
        ({"fossil_rate": -1}, "fossil_rate"),
        ({"fossil_rate": [1, 2]}, "2 values"),
        ({"mu": -1}, "mu"),
        ({"jump_probability": 0.1}, "jump_sigma"),
        ({"jump_probability": 2, "jump_sigma": 1}, "limit of 1"),
        ({"sigma": 0, "alpha": 1} | JUMPS, "sigma above 0"),
        ({"covariates": {"x": CURVE}}, "one number for each"),
        ({"effects": {"x": 1}}, "one number for each"),
        ({"covariates": {"x": CURVE.iloc[:3]}, "effects": {"x": 1}}, "from age 2 to 0"),
        ({"effects": {"time": 50}}, "check its unit"),
    ],
)
def test_bad_parameters_are_refused(changes, message):
    with pytest.raises(dd.InputError, match=message):
        log_likelihood(FOSSILS, **MODELS["fossils"] | changes)


def test_a_model_tied_to_time_is_not_simulated_to_a_size():
    with pytest.raises(dd.InputError, match="give age"):
        dd.simulate_clads(**MODELS["clads1"], n_tips=10)
