# %% [markdown]
# # From a Paleobiology Database download to skyline rates
#
# Download occurrences as CSV from paleobiodb.org, identified to species and without trace fossils.
# From Python that is, for the dog family:

# %%
# from urllib.request import urlretrieve
#
# query = "base_name=Canidae&idreso=species&pres=regular&datainfo&rowcount"
# urlretrieve(f"https://paleobiodb.org/data1.2/occs/list.csv?{query}", "pbdb_data.csv")

# %% [markdown]
# So that this runs offline, we write a **simulated** record in the same layout. Its extinction rate
# is 0.1 per million years, but 0.5 in the Priabonian, the last stage of the Eocene.

# %%
import pandas as pd

import dendropy_diversification as dd

simulated = dd.simulate_fossils(
    speciation=0.14,
    extinction=[0.1, 0.5, 0.1],
    fossil=0.4,
    intervals=[37.71, 33.9],
    start_age=56,
    end_age=23.04,
    kappa=50,
    bins="stages",
    random_state=1,
).record.occurrences
download = {
    "occurrence_no": simulated.index + 1,
    "accepted_name": "Simulatus " + simulated["taxon"],
    "accepted_rank": "species",
    "max_ma": simulated["max_age"],
    "min_ma": simulated["min_age"],
}
pd.DataFrame(download).to_csv("simulated_pbdb_data.csv", index=False)

# %% [markdown]
# The record says what it kept, merged and dropped. Read those lines before going on.

# %%
record = dd.read_fossils("simulated_pbdb_data.csv")  # or "pbdb_data.csv"
print(record)

# %% [markdown]
# Fit one set of rates to each geological stage. The notes say what the fit assumed, above all the
# time in which fossils were looked for: `start_age` and `end_age` of `fit` change it.

# %%
fbd = dd.FBDRangeEstimator(intervals="stages", random_state=1).fit(record)
print(*fbd.notes_, sep="\n")
rates = fbd.rates()
print(rates.filter(regex="^extinction_rate").round(2).to_string())
rates.to_csv("rates.csv")

# %% [markdown]
# The peak is in the right stage, but lower than the true 0.5: the default prior pulls each interval
# towards its neighbours. For independent intervals, give distributions in a `dd.FBDPrior`.
#
# Bands are 95% HPD intervals, and points are the classical per-capita and three-timer rates. An
# interval would be hatched if its own fossils said next to nothing about the rate.

# %%
dd.plot.skylines(fbd, classical=True).savefig("skylines.pdf")

# %% [markdown]
# A taxon lived before its first fossil and after its last. The range chart shows by how much.

# %%
some = fbd.taxa().sample(40, random_state=1).index
dd.plot.ranges(fbd, taxa=some).figure.savefig("ranges.pdf")

# %% [markdown]
# Real records often have more taxa with a single find than the model allows. Check yours.

# %%
dd.plot.finds_per_taxon(fbd).figure.savefig("finds.pdf")
