# %% [markdown]
# # Incomplete sampling, and comparing models
#
# Missing species take recent splits with them, which looks like a slowdown. To see it, drop half of
# the example tree's tips. It held 80% of its clade, so 40% is left.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import dendropy_diversification as dd

whole = dd.datasets.load_tree()
names = [leaf.taxon.label for leaf in whole.leaf_node_iter()]
kept = np.random.default_rng(1).choice(names, len(names) // 2, replace=False)
tree = whole.extract_tree_with_taxa_labels(kept)

# %%
figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
fits = {f: dd.ClaDSEstimator(random_state=1).fit(tree, sampling_fraction=f) for f in (1.0, 0.4)}
for ax, (fraction, fit) in zip(axes, fits.items(), strict=True):
    dd.plot.rate_through_time(fit, ax=ax).set_title(f"sampling_fraction={fraction}")
    print(f"Fraction {fraction}: mean tip rate {fit.tip_rates()['mean'].mean():.2f}")
figure.savefig("sampling.pdf")

truth = [leaf.annotations.get_value("true_tip_rate") for leaf in whole.leaf_node_iter()]
print(f"The simulation's true mean: {np.mean(truth):.2f}")

# %% [markdown]
# Where some groups are better sampled than others, give a fraction for each tip: as a mapping, a
# table of names and fractions, a BAMM sampling file, or a taxonomy of all living species. These
# fractions are made up, to show the form.

# %%
one_clade = [leaf.taxon.label for leaf in tree.seed_node.child_nodes()[0].leaf_iter()]
fractions = pd.Series(0.35, index=pd.Index(kept, name="species"), name="fraction")
fractions[one_clade] = 0.5
fractions.to_csv("fractions.csv")
by_clade = dd.ClaDSEstimator(random_state=1).fit(tree, sampling_fraction="fractions.csv")
print(by_clade.summary(checks=False).round(2).to_string())

# %% [markdown]
# Do rates vary at all? `compare` fits four nested models and ranks them by their evidence. A log
# Bayes factor of -2.3 is odds of ten to one against. Evidence depends on the priors, and it can
# only be compared for the same tree and the same fractions.

# %%
table = dd.compare(whole, sampling_fraction=0.8, random_state=1)
print(table.round(2).to_string())
dd.plot.model_comparison(table).figure.savefig("models.pdf")

# %% [markdown]
# The best of four can still be wrong. The predictive checks ask whether trees simulated from a fit
# look like the real one.

# %%
dd.plot.predictive_checks(fits[0.4]).savefig("checks.pdf")
