# %% [markdown]
# # A set of trees
#
# One summary tree hides the uncertainty in its dates and topology. Given a posterior sample, `fit`
# takes each tree in turn and pools the results.
#
# In place of a BEAST run, we make eight trees from the example by jittering its node ages.

# %%
import dendropy
import numpy as np

import dendropy_diversification as dd

rng = np.random.default_rng(1)
example = dd.datasets.load_tree()
trees = dendropy.TreeList(taxon_namespace=example.taxon_namespace)
for _ in range(8):
    tree = example.extract_tree()
    tree.calc_node_ages(ultrametricity_precision=False)
    for node in tree.postorder_internal_node_iter():
        oldest_child = max(child.age for child in node.child_nodes())
        node.age = max(node.age * rng.lognormal(0, 0.1), 1.01 * oldest_child)
    tree.set_edge_lengths_from_node_ages()
    trees.append(tree)
dd.write_nexus(trees, "posterior.trees")

# %% [markdown]
# A file of several trees needs a `burn_in`, if only 0. Here a quarter is dropped and every second
# tree of the rest is fitted, to be quick; for a paper use fifty or more. A `TreeList` works too.
# With the default `n_jobs`, trees are fitted on all cores.

# %%
clads = dd.ClaDSEstimator(random_state=1, n_jobs=1)
clads.fit("posterior.trees", sampling_fraction=0.8, burn_in=0.25, thin=2)
print(clads.trees_.round(2).to_string())
print("Left out:", clads.failed_trees_)

# %% [markdown]
# The pooled intervals hold both the uncertainty within each tree and that between trees.
# `between_tree_sd` gives the second alone.

# %%
print(clads.summary(checks=False).round(3).to_string())
print(clads.tip_rates().head().round(3).to_string())

# %% [markdown]
# Branch rates are shown on the maximum clade credibility tree, or on the `summary_tree` that you
# give to `fit`. Each comes from the trees that have that clade; `clade_support` is their share.

# %%
dd.write_nexus(clads.predict(), "pooled_rates.nex")
dd.plot.overview(clads).savefig("pooled.pdf")
