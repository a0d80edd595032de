# %% [markdown]
# # Add rates to a DendroPy script
#
# The first cell is any script that ends with a dated tree. This one reads a simulated tree of 150
# species, which is 80% of its clade.

# %%
import dendropy
import matplotlib.pyplot as plt

import dendropy_diversification as dd

path = dd.datasets.example_path("tree")  # your own file goes here
tree = dendropy.Tree.get(path=path, schema="nexus", preserve_underscores=True)

# %% [markdown]
# Importing the package gave every tree a `diversification` accessor. The fit runs until it has
# converged, and leaves the tree as it was. `sampling_fraction` is the share of the clade's living
# species that are in the tree.

# %%
clads = tree.diversification.clads(sampling_fraction=0.8, random_state=1)
print(clads.summary().round(2).to_string())

# %% [markdown]
# `sigma` is how much rates change at a split, `m` the mean factor by which they change, and
# `epsilon` extinction over speciation. The rows `check: ...` compare the tree with trees simulated
# from the fit; `misfit` in the last column would mean that the model does not describe it.
#
# `predict` returns a new DendroPy tree, with the rates as annotations.

# %%
rated = clads.predict()
for leaf in rated.leaf_nodes()[:3]:
    rate, (low, high) = (leaf.annotations.get_value(k) for k in ("tip_rate", "tip_rate_95%_HPD"))
    print(f"{leaf.taxon.label}: {rate:.2f} ({low:.2f} to {high:.2f})")
clads.tip_rates().to_csv("tip_rates.csv")

# %% [markdown]
# A plot takes and returns a Matplotlib Axes. A tree does not say what its unit of time is, so name
# it: with `"Myr"`, axes of age get the geological time scale.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
dd.plot.tree(clads, ax=left, time_unit="Myr")
dd.plot.rate_through_time(clads, ax=right, time_unit="Myr")
figure.savefig("rates.pdf")

# %% [markdown]
# Keep the fit, and write a report with its figures, tables and a methods paragraph.

# %%
clads.save("clads.nc")  # dd.load("clads.nc") brings it back
dd.write_report(clads, "report.html", time_unit="Myr")
