import dendropy_diversification

project = "dendropy-diversification"
author = "the dendropy-diversification developers"
release = dendropy_diversification.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
html_show_copyright = False
html_theme_options = {"page_width": "1100px"}
