"""Fits and checkpoints of format 1, which hold no resolved model.

What they do not show follows the rules of release 0.1, which are frozen here: never improve them.
"""
