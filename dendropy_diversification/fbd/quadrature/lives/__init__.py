"""One species at a time: the weight of each life that it may have had."""
