"""The chance of each reading's finds, and of none, in each life and class of multiplier.

A species of multiplier g expects m = g · [(1 − ε) e s + ε q M] finds in a bin, where e is the
bin's effort, s the share of it that is lived through, weighted by the hat, q its share of all finds
and M the sum of e s. The count is negative binomial, with its own spread in the last bins.
A species with no find in a bin that its life meets is unseen, whatever strays are given its name.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from dendropy_diversification.fbd._common cimport allocate
from dendropy_diversification.fbd.quadrature.lives._preservation_loops cimport (
    BLOCK,
    Credits,
    Pair,
    Reading,
    Shares,
    Slots,
    Term,
    close_silences,
    count_features,
    count_silences,
    credit_counts,
    credit_means,
    credit_outside,
    credit_silences,
    credit_slots,
    credit_spans,
    find_means,
    span_features,
    span_silences,
    weigh_slots,
)

N_IN_BLOCK = BLOCK

cdef enum:
    BATCH = 128  # slots at a time, which then stay in the nearest cache
    # A silence that makes a find certain. Ranges and presences put no limit on the effort, and
    # their silences cancel, so larger ones would leave only rounding error.
    SURE = 30

cdef enum:  # the rows of scratch memory
    EFFORTS, OWN, MEANS, MET, LAST_MET, WORK, OF_BINS, OF_MEANS, BY_BIN

cdef enum:
    SILENCES, FEATURES, SLOPES, OF_FEATURES, BY_BLOCK

cdef enum:
    LOGS, LAST_LOGS, BASE, OF_BASE, LIVES, BY_CLASS

cdef enum:  # what is kept of the weights
    SUMS, BLOCK_SUMS, LOG_PEAKS


@cython.final
cdef class Finds:
    """One thread's work on a `mesh.Mesh`. `rows` gives each reading's row of class weights."""

    cdef list memory
    cdef const Py_ssize_t[::1] slot_offsets, bin_offsets, feature_offsets
    cdef const int[::1] reading, bins, n_met, flat_features
    cdef const unsigned char[:, ::1] blocks, slot_blocks
    cdef const float[:, :, ::1] shares, outside
    cdef const float[:, ::1] classes, multipliers
    cdef const float[::1] efforts
    cdef const unsigned char[::1] is_idle
    cdef Reading* readings
    cdef int* place
    cdef Slots slots
    cdef Pair pair, last  # the latter has the pair's last bins, and the former the rest
    cdef float last_spread
    cdef int n_last, n_readings, n_curved, n_own_curved, n_blocks
    cdef bint is_counted, is_presence
    cdef float[:, ::1] by_bin, by_class
    cdef float[:, :, ::1] by_block
    cdef float[::1] weights, sums

    def __init__(self, mesh, rows, bint has_strays, bint is_presence):
        cdef Term* terms
        cdef int i
        cdef const int[::1] starts, columns, own_rows = rows.astype(np.intc)
        cdef const float[::1] counts
        support, local, matrix = mesh.support, mesh.locals(has_strays), mesh.patterns.terms
        self.slot_offsets, self.reading = support.offsets, support.reading
        self.blocks, self.slot_blocks = support.blocks, support.slot_blocks
        self.bin_offsets, self.n_met, self.bins, self.shares, self.outside = local[:5]
        self.feature_offsets = local.feature_offsets
        self.flat_features = np.r_[local.features.ravel(), np.intc(0)]
        self.n_readings, self.n_curved = matrix.shape[0], mesh.patterns.n_curved
        self.n_last, self.n_blocks = mesh.bins.n_last, len(mesh.scores) // BLOCK
        self.is_counted, self.is_presence = mesh.bins.is_counted, is_presence
        most = 1 + max(BLOCK * np.diff(local.offsets).max(), np.diff(local.feature_offsets).max())
        self.by_bin = np.zeros((BY_BIN, BLOCK * most), np.float32)
        self.by_block = np.zeros((BY_BLOCK, self.n_blocks, BLOCK * most), np.float32)
        self.by_class = np.zeros((BY_CLASS, len(mesh.scores)), np.float32)
        self.weights = np.zeros(BATCH * len(mesh.scores), np.float32)
        self.sums = np.zeros(BATCH * self.n_blocks, np.float32)
        self.memory = []
        self.readings = <Reading*> allocate(self.memory, self.n_readings * sizeof(Reading))
        self.place = <int*> allocate(self.memory, matrix.shape[1] * sizeof(int))
        terms = <Term*> allocate(self.memory, matrix.nnz * sizeof(Term))
        starts, columns = matrix.indptr.astype(np.intc), matrix.indices.astype(np.intc)
        counts = matrix.data
        for i in range(self.n_readings):
            self.readings[i] = Reading(starts[i], starts[i + 1], own_rows[i], 0)
        for i in range(columns.shape[0]):
            terms[i] = Term(columns[i], counts[i])
        self.slots = Slots(
            self.readings, terms, &self.reading[0], &self.slot_blocks[0, 0], self.place, 0, 0,
            self.n_blocks, most, NULL, &self.by_class[BASE, 0], &self.by_block[FEATURES, 0, 0],
            NULL, &self.by_class[OF_BASE, 0], &self.by_block[OF_FEATURES, 0, 0],
        )
        self.pair.own_efforts, self.pair.own = &self.by_bin[EFFORTS, 0], &self.by_bin[OWN, 0]
        self.pair.means, self.pair.met = &self.by_bin[MEANS, 0], &self.by_bin[MET, 0]

    cdef load(self, settings):
        cdef const float[::1] shifts = settings.shifts
        cdef int i
        self.efforts, self.classes = settings.efforts, settings.classes
        self.multipliers, self.is_idle = settings.multipliers, settings.is_idle
        (self.pair.spread, self.last_spread), self.pair.hat = settings.spreads, settings.hat
        self.pair.strays, self.pair.efforts = settings.strays, &self.efforts[0]
        self.pair.g, self.pair.over_g = &self.multipliers[0, 0], &self.multipliers[1, 0]
        self.slots.classes = &self.classes[0, 0]
        for i in range(self.n_readings):
            self.readings[i].shift = shifts[i]

    cdef visit(self, settings, int task, float[::1] values):
        """Every slot. Returns the chance of being unseen by pair and class, and its logarithm
        without the last bins."""
        cdef Py_ssize_t k, n_pairs = len(self.blocks)
        cdef float[:, :, ::1] unseen = np.zeros((2, n_pairs, self.n_blocks * BLOCK), np.float32)
        self.load(settings)
        with nogil:
            for k in range(n_pairs):
                if not self.is_idle[k]:
                    begin_pair(self, k, &unseen[1, k, 0], &unseen[0, k, 0])
                    while next_batch(self, k):
                        keep_weights(self, task, &values[0])
        return np.asarray(unseen)

    cdef largest(self, const float[::1] values):
        cdef float[::1] peaks = np.full(self.n_readings, -INFINITY, np.float32)
        cdef Py_ssize_t s
        with nogil:
            for s in range(values.shape[0]):
                peaks[self.reading[s]] = max(peaks[self.reading[s]], values[s])
        return np.asarray(peaks)

    def weigh(self, settings):
        """For `preservation.Settings`: the slots' weights, the largest of each reading, and the
        result of `visit`."""
        weights = np.zeros(self.reading.shape[0], np.float32)
        unseen = self.visit(settings, SUMS, weights)
        return weights, self.largest(weights), unseen

    def weigh_blocks(self, settings):
        """The slots' weights, with a column for each block of classes."""
        weights = np.zeros((self.reading.shape[0], self.n_blocks), np.float32)
        self.visit(settings, BLOCK_SUMS, weights.ravel())
        return weights

    def log_peaks(self, settings):
        """The log of each reading's largest weight, however far that is from 1."""
        logs = np.full(self.reading.shape[0], -INFINITY, np.float32)
        self.visit(settings, LOG_PEAKS, logs)
        return self.largest(logs)

    def gradient(
        self,
        settings,
        float[:, ::1] logs,
        const float[::1] of_slots,
        const float[:, ::1] unseen,
        bint by_row,
    ):
        """From the `logs` of being unseen, the derivatives in the slots' weights, and the unseen
        lives that are expected.

        Returns the derivatives in the log efforts, the log multipliers, the classes' log weights
        if `by_row`, and in the log spreads, the hat and the share of strays.
        """
        cdef double[::1] of_efforts = np.zeros(self.efforts.shape[0])
        cdef float[::1] log_g = np.zeros(self.n_blocks * BLOCK, np.float32)
        cdef float[:, ::1] of_classes, rows = np.zeros((len(log_g), BLOCK), np.float32)
        cdef Credits out = Credits(
            0, 0, 0, &of_efforts[0], &log_g[0], &rows[0, 0], &self.by_bin[OF_MEANS, 0], 0
        )
        cdef Credits last = out
        cdef Py_ssize_t k
        cdef int block, n_features
        self.load(settings)
        last.means = &self.by_bin[WORK, 0]
        of_classes = np.zeros_like(self.classes)
        self.slots.of_classes = &of_classes[0, 0] if by_row else NULL
        with nogil:
            for k in range(unseen.shape[0]):
                if self.is_idle[k]:
                    continue
                begin_pair(self, k, &logs[k, 0], NULL)
                clear(self.slots.of_base, self.n_blocks)
                n_features = self.pair.n_features + self.last.n_features
                for block in range(self.blocks[k, 0], self.blocks[k, 1]):
                    clear(&self.by_block[OF_FEATURES, block, 0], n_features)
                while next_batch(self, k):
                    weigh_slots(&self.slots, False, &self.weights[0], NULL)
                    credit_slots(&self.slots, &self.weights[0], &of_slots[0])
                credit_pair(self, k, &logs[k, 0], &unseen[k, 0], &out, &last)
        rest = np.array([out.spread, last.spread]), out.hat, out.strays
        return np.asarray(of_efforts), np.sum(rows, axis=1) + log_g, np.asarray(of_classes), *rest


cdef inline void clear(float* rows, int n) noexcept nogil:
    memset(rows, 0, n * BLOCK * sizeof(float))


cdef inline void begin_pair(Finds self, Py_ssize_t k, float* logs, float* unseen) noexcept nogil:
    """Its features in every block that it keeps. Without `unseen`, its `logs` are known."""
    cdef Pair* pair = &self.pair
    cdef float* base = &self.by_class[BASE, 0]
    cdef float* features = &self.by_block[FEATURES, 0, 0]
    cdef int block, j, first = self.blocks[k, 0], after = self.blocks[k, 1]
    pair.bins = &self.bins[BLOCK * self.bin_offsets[k]]
    pair.shares = <const Shares*> &self.shares[self.bin_offsets[k], 0, 0]
    pair.n_rows, pair.n_met = <int> (self.bin_offsets[k + 1] - self.bin_offsets[k]), self.n_met[k]
    pair.outside_share, pair.n_outside = self.outside[k, 0, 0], self.outside[k, 0, 1]
    pair.spans = &self.flat_features[3 * self.feature_offsets[k]]
    pair.n_features = <int> (self.feature_offsets[k + 1] - self.feature_offsets[k])
    self.slots.after, self.n_own_curved = self.slot_offsets[k], 0
    find_means(pair)
    for j in range(pair.n_features):
        self.place[pair.spans[3 * j]] = j
        self.n_own_curved += pair.spans[3 * j] < self.n_curved
    if self.is_counted:
        if self.n_last:
            part_last_bins(self, k)
            count_features(&self.last, first, after, self.slots.stride, features)
            features += BLOCK * self.last.n_features
        count_features(pair, first, after, self.slots.stride, features)
        if unseen:
            count_silences(pair, first, after, logs)
        if self.last.n_met or self.last.n_features:
            count_silences(&self.last, first, after, &self.by_class[LAST_LOGS, 0])
            for j in range(first * BLOCK, after * BLOCK):
                self.by_class[LOGS, j] = logs[j] + self.by_class[LAST_LOGS, j]
            logs = &self.by_class[LOGS, 0]
    else:
        for block in range(first, after):
            find_spans(self, block, logs)
    close_silences(pair, first, after, logs, unseen, base)
    if self.last.n_outside:
        close_silences(&self.last, first, after, base, NULL, base)


cdef inline void part_last_bins(Finds self, Py_ssize_t k) noexcept nogil:
    """They come first among the bins that are met, and among the features."""
    cdef Pair* pair = &self.pair
    cdef int j, n_met = 0, n_features = 0
    while n_met < pair.n_met and pair.bins[n_met] < self.n_last:
        n_met += 1
    while n_features < pair.n_features and pair.spans[3 * n_features] < self.n_last:
        n_features += 1
    self.last = pair[0]
    self.last.spread, self.last.met = self.last_spread, &self.by_bin[LAST_MET, 0]
    self.last.outside_share, self.last.n_outside = self.outside[k, 1, 0], self.outside[k, 1, 1]
    self.last.n_met, self.last.n_features = n_met, n_features
    pair.spans, pair.n_features = pair.spans + 3 * n_features, pair.n_features - n_features
    clear(self.last.met, (n_met + BLOCK - 1) // BLOCK)
    for j in range(n_met):
        self.last.met[j], pair.met[j] = pair.met[j], 0


cdef inline void find_spans(Finds self, int block, float* logs) noexcept nogil:
    cdef float* silences = &self.by_block[SILENCES, block, 0]
    span_silences(&self.pair, block, SURE if self.is_presence else INFINITY, silences, logs)
    if self.pair.n_features:
        span_features(
            self.pair.spans, self.pair.n_features, self.n_own_curved, self.is_presence, silences,
            self.pair.n_met, &self.by_bin[WORK, 0], &self.by_block[FEATURES, block, 0],
            &self.by_block[SLOPES, block, 0],
        )


cdef inline bint next_batch(Finds self, Py_ssize_t k) noexcept nogil:
    self.slots.first = self.slots.after
    self.slots.after = min(self.slots.first + BATCH, self.slot_offsets[k + 1])
    return self.slots.after > self.slots.first


cdef inline void keep_weights(Finds self, int task, float* values) noexcept nogil:
    """Of the batch. `values` is by slot, and for BLOCK_SUMS by block too."""
    cdef const unsigned char* blocks = self.slots.blocks
    cdef const float* sums = &self.sums[0]
    cdef const float* logs = &self.weights[0]
    cdef Py_ssize_t s
    cdef int i, n
    cdef float total
    weigh_slots(&self.slots, task == LOG_PEAKS, &self.weights[0], &self.sums[0])
    for s in range(self.slots.first, self.slots.after):
        n = blocks[2 * s + 1] - blocks[2 * s]
        if task == SUMS:
            total = sums[0]
            for i in range(1, n):
                total += sums[i]
            values[s] = total
        elif task == BLOCK_SUMS:
            memcpy(values + s * self.n_blocks + blocks[2 * s], sums, n * sizeof(float))
        else:
            for i in range(n * BLOCK):
                values[s] = max(values[s], logs[i])
        sums, logs = sums + n, logs + n * BLOCK


cdef inline void credit_last_bins(
    Finds self, int first, int after, const float* lives, Credits* out, Credits* last
) noexcept nogil:
    cdef int j
    credit_counts(
        &self.last, first, after, self.slots.stride, &self.by_class[LAST_LOGS, 0], lives,
        self.slots.of_features, last,
    )
    memcpy(out.means, last.means, self.last.n_met * sizeof(float))
    for j in range(self.pair.n_met, self.pair.n_rows * BLOCK):  # those with only strays
        out.means[j] += last.means[j]


cdef inline void credit_pair(
    Finds self, Py_ssize_t k, const float* logs, const float* unseen, Credits* out, Credits* last
) noexcept nogil:
    cdef const Pair* pair = &self.pair
    cdef float* lives = &self.by_class[LIVES, 0]
    cdef float* of_bins = &self.by_bin[OF_BINS, 0]
    cdef int block, c, first = self.blocks[k, 0], after = self.blocks[k, 1]
    for c in range(first * BLOCK, after * BLOCK):
        lives[c] = self.slots.of_base[c] + unseen[c]
    out.outside = last.outside = 0
    if self.is_counted:
        credit_counts(
            pair, first, after, self.slots.stride, logs, lives,
            self.slots.of_features + BLOCK * self.last.n_features, out,
        )
        if self.last.n_met or self.last.n_features:
            credit_last_bins(self, first, after, lives, out, last)
    else:
        clear(out.means, pair.n_rows)
    for block in range(first, after):
        if pair.n_outside:
            credit_outside(pair, block, self.slots.of_base, out)
        if self.last.n_outside:
            credit_outside(&self.last, block, self.slots.of_base, last)
        if not self.is_counted:
            clear(of_bins, pair.n_met)
            credit_spans(
                pair.spans, pair.n_features, self.n_own_curved, &self.by_block[SLOPES, block, 0],
                &self.by_block[OF_FEATURES, block, 0], pair.n_met, &self.by_bin[WORK, 0], of_bins,
            )
            credit_silences(pair, block, &self.by_block[SILENCES, block, 0], lives, of_bins, out)
    out.outside += last.outside
    credit_means(pair, out)
