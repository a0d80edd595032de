# %% [markdown]
# # Did cooling drive extinction, and did body size matter?
#
# This takes three files: occurrences from the Paleobiology Database, downloaded as in the fourth
# tutorial; a temperature curve, with ages in Ma; and a table of traits by species.
#
# So that it runs offline, we write **simulated** ones. In them, each degree of cooling raises
# extinction by 22% (an effect of -0.2). Large species are found more often (0.4 for each unit of
# log mass), but die no more often: a trap for any method that takes ranges at face value.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd

rng = np.random.default_rng(1)
ages = np.linspace(0, 24, 481)
degrees = 17 + ages / 12 + 3 * np.sin(ages / 1.6) + rng.normal(0, 0.5, len(ages))
pd.DataFrame({"age": ages, "temperature": degrees}).to_csv("temperature.csv", index=False)

record, history = dd.simulate_fossils(
    speciation=0.24,
    extinction=0.2,
    fossil=0.8,
    start_age=24,
    kappa=50,
    bins=range(0, 24, 2),
    covariates="temperature.csv",
    traits={"log mass": scipy.stats.norm(0, 1)},
    extinction_effects={"temperature": -0.2},
    fossil_effects={"log mass": 0.4},
    random_state=1,
)
finds = record.occurrences
download = {
    "occurrence_no": finds.index + 1,
    "accepted_name": "Simulatus " + finds["taxon"],
    "accepted_rank": "species",
    "max_ma": finds["max_age"],
    "min_ma": finds["min_age"],
    "is_extant": np.where(finds["extant"], "extant", "extinct"),
}
pd.DataFrame(download).to_csv("simulated_pbdb_data.csv", index=False)
measured = history.loc[history["sampled"], ["log mass"]].sample(frac=0.8, random_state=1)
measured.rename("Simulatus_{}".format).rename_axis("species").to_csv("traits.csv")

# %% [markdown]
# One fit estimates every effect, together with preservation and the rates' own ups and downs. The
# notes say how the traits were matched: a fifth of our species have no mass, and stay in the fit.
# The short run suits a first look; for a paper, leave out the three settings that shorten it.

# %%
fbd = dd.FBDRangeEstimator(intervals=4, min_ess=60, max_rhat=1.1, n_chains=2, random_state=1)
fbd.fit("simulated_pbdb_data.csv", covariates="temperature.csv", traits="traits.csv")
print(*fbd.notes_, sep="\n")
effects = fbd.effects().set_index(["predictor", "rate"])
shown = effects[["effect", "effect_low", "effect_high", "bayes_factor"]]
print(shown.to_string(float_format="{:.2g}".format))

# %% [markdown]
# An effect is the change in a log rate. A Bayes factor above 3 supports it, and one below 1/3 its
# absence. The figure gives effects per standard deviation, so that they can be compared.

# %%
figure, (above, below) = plt.subplots(2, figsize=(7, 6), layout="constrained")
dd.plot.skyline(fbd, "extinction_rate", ax=above)
curve = above.twinx()
curve.plot(ages, degrees, color="grey", lw=0.5)
curve.set_ylabel("Temperature (°C)")
dd.plot.effects(fbd, ax=below)
figure.savefig("causes.pdf")

# %% [markdown]
# The conclusion, in the words of a paper. The report has the methods paragraph to go with it.
# These are associations: anything that changed in step with temperature would show the same.

# %%
cold, mass = effects.loc["temperature", "extinction"], effects.loc["log mass", "extinction"]
rise, most, least = np.expm1(-cold[["effect", "effect_low", "effect_high"]].astype(float))
print(
    f"Each degree of cooling raised extinction by {rise:.0%} (95% interval {least:.0%} to "
    f"{most:.0%}). The Bayes factor for an effect of body mass on extinction was "
    f"{mass['bayes_factor']:.2f}, once its effect on fossilisation was allowed for."
)
dd.write_report(fbd, "report.html")
