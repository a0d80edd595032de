"""The species together: each needs a parent, and most left no fossil."""
