# %% [markdown]
# # Nexus into FigTree and ggtree
#
# `write_nexus` writes rates as BEAST does, so programs that read BEAST's trees can colour by them.

# %%
from pathlib import Path

import dendropy_diversification as dd

clads = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), sampling_fraction=0.8)
dd.write_nexus(clads.predict(), "rates.nex")
print(*dd.read_tree("rates.nex").leaf_nodes()[0].annotations.values_as_dict(), sep=", ")

# %% [markdown]
# ## FigTree
#
# Open `rates.nex`, and under *Appearance* choose *Colour by* `rate`. To have a file open that way,
# add a block of FigTree's settings to it. FigTree can then draw it without being opened:
#
#     figtree -graphic PDF figtree_rates.nex figtree_rates.pdf

# %%
settings = """
begin figtree;
    set appearance.branchColorAttribute="rate";
    set appearance.branchLineWidth=2.0;
    set legend.attribute="rate";
    set legend.isShown=true;
end;
"""
nexus = Path("rates.nex").read_text(encoding="utf-8")
Path("figtree_rates.nex").write_text(nexus + settings, encoding="utf-8")

# %% [markdown]
# FigTree's default colours run around the colour wheel, so that the slowest and the fastest
# branches are both reddish. Change its colour scheme before you publish.
#
# ## ggtree
#
# This R code follows treeio's usual route for BEAST files. Unlike the rest of the tutorial, it has
# not been run by us.
#
# ```r
# library(treeio)
# library(ggtree)
# library(ggplot2)
#
# tree <- read.beast("rates.nex")
# ggtree(tree, aes(colour = rate), layout = "fan") +
#   scale_colour_viridis_c(trans = "log10", name = "Speciation rate")
# ```
#
# ## Back into Python
#
# Nothing is lost on the way, so the file alone is enough for a figure.

# %%
dd.plot.tree("rates.nex", color_by="rate_median").figure.savefig("from_nexus.pdf")
