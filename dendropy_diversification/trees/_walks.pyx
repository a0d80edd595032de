"""Single passes over a tree whose nodes are numbered with each parent before its children."""

import numpy as np


def sum_from_root(const int[::1] parent, values):
    """For each node, the sum of `values` over the path from the root to it."""
    result = np.array(values, dtype=np.float64)
    cdef double[::1] total = result
    cdef Py_ssize_t node
    for node in range(1, parent.shape[0]):
        total[node] += total[parent[node]]
    return result


def sum_over_clade(const int[::1] parent, values):
    """For each node, the sum of `values` over it and its descendants."""
    result = np.array(values, dtype=np.float64)
    cdef double[::1] total = result
    cdef Py_ssize_t node
    for node in range(parent.shape[0] - 1, 0, -1):
        total[parent[node]] += total[node]
    return result


def max_over_clade(const int[::1] parent, values):
    """For each node, the greatest of `values` over it and its descendants."""
    result = np.array(values, dtype=np.float64)
    cdef double[::1] most = result
    cdef Py_ssize_t node
    for node in range(parent.shape[0] - 1, 0, -1):
        most[parent[node]] = max(most[parent[node]], most[node])
    return result


def max_nearby(const int[::1] parent, values, double fading):
    """For each node, the greatest of all `values`, each less `fading` for every branch between."""
    result = np.array(values, dtype=np.float64)
    cdef double[::1] most = result
    cdef Py_ssize_t node
    for node in range(parent.shape[0] - 1, 0, -1):
        most[parent[node]] = max(most[parent[node]], most[node] - fading)
    for node in range(1, parent.shape[0]):
        most[node] = max(most[node], most[parent[node]] - fading)
    return result


def longest_path_to_tip(const int[::1] parent, const double[::1] length):
    """For each node, the distance to its farthest tip."""
    result = np.zeros(parent.shape[0])
    cdef double[::1] most = result
    cdef Py_ssize_t node
    for node in range(parent.shape[0] - 1, 0, -1):
        most[parent[node]] = max(most[parent[node]], most[node] + length[node])
    return result


def nearest_marked(const int[::1] parent, marked):
    """For each node, itself if marked, else its nearest marked ancestor, else -1."""
    result = np.where(marked, np.arange(parent.shape[0]), -1).astype(np.int32)
    cdef int[::1] nearest = result
    cdef Py_ssize_t node
    for node in range(1, parent.shape[0]):
        if nearest[node] < 0:
            nearest[node] = nearest[parent[node]]
    return result


def equal_splits(const int[::1] parent, const double[::1] length, const double[::1] n_children):
    """For each node, its share of the branches above it, divided equally at every split."""
    result = np.zeros(parent.shape[0])
    cdef double[::1] share = result
    cdef Py_ssize_t node
    for node in range(1, parent.shape[0]):
        share[node] = length[node] + share[parent[node]] / n_children[parent[node]]
    return result


def binary_preorder(const int[::1] left, const int[::1] right):
    """The nodes of a binary tree rooted at 0, numbered in any order, listed in preorder."""
    result = np.empty(left.shape[0], dtype=np.int32)
    cdef int[::1] order = result
    cdef int[::1] stack = np.zeros(left.shape[0] + 1, dtype=np.int32)
    cdef Py_ssize_t position, top = 0
    cdef int node
    for position in range(left.shape[0]):
        node = order[position] = stack[top]
        if left[node] < 0:
            top -= 1
        else:
            stack[top] = right[node]
            top += 1
            stack[top] = left[node]
    return result
