"""Trees as flat arrays: reading, checking, resolving, annotating and writing them."""
