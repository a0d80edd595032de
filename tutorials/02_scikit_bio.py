# %% [markdown]
# # scikit-bio trees
#
# A `skbio.TreeNode` goes wherever a DendroPy tree does. One more import gives it the
# `diversification` accessor, and gives `skbio.io` a Nexus format that keeps annotations.

# %%
import numpy as np
import skbio

import dendropy_diversification as dd
import dendropy_diversification.skbio

tree = skbio.TreeNode.read(str(dd.datasets.example_path("tree")), format="nexus")
print(tree.diversification.dr().head())

# %% [markdown]
# Ask for the result as a `TreeNode`. A node's values are in `node.annotations`, and those with
# plain names are attributes too.

# %%
clads = dd.ClaDSEstimator(random_state=1).fit(tree, sampling_fraction=0.8)
rated = clads.predict(output="skbio")
fastest = max(rated.tips(), key=lambda tip: tip.tip_rate)
print(fastest.name, fastest.tip_rate, fastest.annotations["tip_rate_95%_HPD"])

# %% [markdown]
# Is one of the two oldest clades faster than the other? Take the difference within each posterior
# draw. The rates of relatives are correlated, so a test that treats tips' estimates as independent
# would be far too sure.

# %%
first, second = (
    clads.posterior_["tip_rate"].sel(tip=[tip.name for tip in clade.tips(include_self=True)])
    for clade in rated.children
)
ratio = first.mean("tip") / second.mean("tip")
print("Ratio of mean tip rates, 2.5%, 50% and 97.5%:", np.quantile(ratio, [0.025, 0.5, 0.975]))

# %%
rated.write("rates.nex", format="nexus")
dd.plot.tree(rated, layout="fan").figure.savefig("fan.pdf")
