"""The chance of each reading's finds, and of none, in each life and class of multiplier.

A species of multiplier g expects m = g · [(1 − ε) e s + ε q M] finds in a bin, where e is the
bin's effort, s the share of it that is lived through, weighted by the hat, q its share of all finds
and M the sum of e s. The count is negative binomial. A species with no find in a bin that its life
meets is unseen, whatever strays are given its name.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from dendropy_diversification.fbd._common cimport allocate
from dendropy_diversification.fbd.quadrature.lives._preservation_loops cimport (
    BLOCK,
    FLOOR,
    Reading,
    Shared,
    Term,
    count_features,
    credit_bins,
    credit_readings,
    credit_spans,
    exponentiate,
    find_silences,
    span_features,
    sum_of,
    take_logs,
    weigh_readings,
)

N_IN_BLOCK = BLOCK

cdef enum:
    BATCH = 128  # slots at a time, which then stay in the nearest cache
    # A silence that makes a find certain. Ranges and presences put no limit on the effort, and
    # their silences cancel, so larger ones would leave only rounding error.
    SURE = 30


@cython.final
cdef class Finds:
    """One thread's work on a `mesh.Mesh`. `rows` gives each reading's row of class weights."""

    cdef list memory
    cdef const Py_ssize_t[::1] slot_offsets, bin_offsets, feature_offsets
    cdef const int[::1] reading, bins, flat_features
    cdef const unsigned char[:, ::1] blocks, slot_blocks
    cdef const float[:, ::1] bin_shares, classes, multipliers
    cdef const float[::1] efforts
    cdef const unsigned char[::1] is_idle
    cdef Reading* readings
    cdef int* place
    cdef Shared shared
    cdef int n_readings, n_curved, n_last, n_blocks
    cdef bint is_counted, is_presence
    cdef float spread, hat, strays
    # The pair at hand.
    cdef int n_bins, n_features, n_own_curved
    cdef const int* spans
    cdef const float* shares
    cdef float total
    cdef float[:, ::1] by_bin, by_feature
    cdef float lives[2 * BLOCK]
    cdef float base[BLOCK]
    cdef float weights[BATCH * BLOCK]
    cdef float values[BATCH]
    cdef int chosen[BATCH]
    cdef Py_ssize_t slots[BATCH]

    def __init__(self, mesh, rows, bint has_strays, bint is_presence):
        cdef Term* terms
        cdef int i
        cdef const int[::1] starts, columns, own_rows = rows.astype(np.intc)
        cdef const float[::1] counts
        support, local, matrix = mesh.support, mesh.locals(has_strays), mesh.patterns.terms
        self.slot_offsets, self.reading = support.offsets, support.reading
        self.blocks, self.slot_blocks = support.blocks, support.slot_blocks
        self.bin_offsets, self.bins, self.bin_shares = local[:3]
        self.feature_offsets = local.feature_offsets
        self.flat_features = np.r_[local.features.ravel(), np.intc(0)]
        self.n_readings, self.n_curved = matrix.shape[0], mesh.patterns.n_curved
        self.n_last, self.n_blocks = has_strays, len(mesh.scores) // BLOCK
        self.is_counted, self.is_presence = mesh.bins.is_counted, is_presence
        self.by_bin = np.zeros((BY_BIN, BLOCK * (np.diff(local.offsets).max() + 1)), np.float32)
        most = np.diff(local.feature_offsets).max() + 1
        self.by_feature = np.zeros((BY_FEATURE, BLOCK * most), np.float32)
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
        self.shared = Shared(
            self.readings, terms, self.place, self.n_blocks, NULL, &self.base[0],
            &self.by_feature[FEATURES, 0], NULL, &self.lives[0], &self.by_feature[OF_FEATURES, 0],
        )

    cdef load(self, settings):
        cdef const float[::1] shifts = settings.shifts
        cdef int i
        self.efforts, self.classes = settings.efforts, settings.classes
        self.multipliers, self.is_idle = settings.multipliers, settings.is_idle
        self.spread, self.hat, self.strays = settings.spread, settings.hat, settings.strays
        for i in range(self.n_readings):
            self.readings[i].shift = shifts[i]

    def weigh(self, settings, bint by_block=False):
        """For `preservation.Settings`: the slots' weights, the largest of each reading, and the
        chance of being unseen by pair and class. The weights are summed unless `by_block`."""
        cdef Py_ssize_t k, s, stride = self.n_blocks if by_block else 1
        cdef float[::1] out = np.zeros(self.reading.shape[0] * stride, np.float32)
        cdef float[::1] peaks = np.zeros(self.n_readings, np.float32)
        cdef float[:, ::1] unseen = np.full(
            (len(self.blocks), self.n_blocks * BLOCK), -99, np.float32
        )
        cdef int block, i, n
        self.load(settings)
        with nogil:
            for k in range(unseen.shape[0]):
                if self.is_idle[k]:
                    continue
                begin_pair(self, k)
                for block in range(self.blocks[k, 0], self.blocks[k, 1]):
                    begin_block(self, block, &unseen[k, block * BLOCK])
                    s = self.slot_offsets[k]
                    while s < self.slot_offsets[k + 1]:
                        n = choose(self, &s, k, block, NULL)
                        weigh_readings(&self.shared, self.chosen, n, 0, self.weights, self.values)
                        for i in range(n):
                            out[self.slots[i] * stride + block * by_block] += self.values[i]
                            peaks[self.chosen[i]] = max(peaks[self.chosen[i]], self.values[i])
            exponentiate(&unseen[0, 0], unseen.shape[0] * unseen.shape[1])
        return np.asarray(out), np.asarray(peaks), np.asarray(unseen)

    def log_peaks(self, settings):
        """The log of each reading's largest weight, however far that is from 1."""
        cdef float[::1] peaks = np.full(self.n_readings, -INFINITY, np.float32)
        cdef float unseen[BLOCK]
        cdef Py_ssize_t k, s
        cdef int block, i, n
        self.load(settings)
        with nogil:
            for k in range(self.blocks.shape[0]):
                if self.is_idle[k]:
                    continue
                begin_pair(self, k)
                for block in range(self.blocks[k, 0], self.blocks[k, 1]):
                    begin_block(self, block, unseen)
                    s = self.slot_offsets[k]
                    while s < self.slot_offsets[k + 1]:
                        n = choose(self, &s, k, block, NULL)
                        weigh_readings(&self.shared, self.chosen, n, 1, self.weights, NULL)
                        for i in range(n * BLOCK):
                            peaks[self.chosen[i // BLOCK]] = max(
                                peaks[self.chosen[i // BLOCK]], self.weights[i]
                            )
        return np.asarray(peaks)

    def gradient(
        self, settings, const float[::1] of_slots, const float[:, ::1] unseen, bint by_row
    ):
        """From the derivatives in the slots' weights, and the unseen lives that are expected.

        Returns the derivatives in the log efforts, the log multipliers, the classes' log weights
        if `by_row`, and in the log spread, the hat and the share of strays.
        """
        cdef double[::1] of_efforts = np.zeros(self.efforts.shape[0]), rest = np.zeros(3)
        cdef double[::1] of_multipliers = np.zeros(self.n_blocks * BLOCK)
        cdef float[:, ::1] of_classes
        cdef float sums[2 * BLOCK]
        cdef Py_ssize_t k, s
        cdef int block, i, n
        cdef float[BLOCK] sampled
        self.load(settings)
        of_classes = np.zeros_like(self.classes)
        with nogil:
            for k in range(unseen.shape[0]):
                if self.is_idle[k]:
                    continue
                begin_pair(self, k)
                memset(&self.by_bin[OF_MEANS, 0], 0, self.n_bins * BLOCK * sizeof(float))
                for block in range(self.blocks[k, 0], self.blocks[k, 1]):
                    begin_block(self, block, sums)
                    self.shared.of_classes = &of_classes[0, block * BLOCK] if by_row else NULL
                    memset(self.shared.of_features, 0, self.n_features * BLOCK * sizeof(float))
                    memset(sampled, 0, sizeof(sampled))
                    s = self.slot_offsets[k]
                    while s < self.slot_offsets[k + 1]:
                        n = choose(self, &s, k, block, &of_slots[0])
                        weigh_readings(&self.shared, self.chosen, n, 0, self.weights, NULL)
                        credit_readings(&self.shared, self.chosen, n, self.values, self.weights)
                        for i in range(BLOCK):
                            sampled[i] += self.lives[i]
                    memcpy(self.lives, sampled, sizeof(sampled))
                    memcpy(self.lives + BLOCK, &unseen[k, block * BLOCK], sizeof(sampled))
                    credit_block(self, block, sums)
                    for i in range(BLOCK):
                        of_multipliers[block * BLOCK + i] += sums[i]
                    rest[0] += sum_of(sums + BLOCK)
                credit_pair(self, k, &of_efforts[0], &rest[0])
        return np.asarray(of_efforts), np.asarray(of_multipliers), np.asarray(of_classes), rest


cdef enum:  # the rows of scratch memory
    TRUE_MEANS, MEANS, LOG_MEANS, SILENCES, WORK, OF_BINS, OF_MEANS, BY_BIN

cdef enum:
    FEATURES, SLOPES, OF_FEATURES, BY_FEATURE


cdef inline void begin_pair(Finds self, Py_ssize_t k) noexcept nogil:
    cdef const int* bins = &self.bins[0] + self.bin_offsets[k]
    cdef const float* shares = &self.bin_shares[0, 0] + 4 * self.bin_offsets[k]
    cdef const float* efforts = &self.efforts[0]
    cdef float* own = &self.by_bin[TRUE_MEANS, 0]
    cdef float* means = &self.by_bin[MEANS, 0]
    cdef float total = 0, hat = self.hat, strays = self.strays
    cdef int j, n = <int> (self.bin_offsets[k + 1] - self.bin_offsets[k])
    for j in range(n):
        own[j] = efforts[bins[j]] * ((1 - hat) * shares[4 * j] + hat * shares[4 * j + 1])
        total += own[j]
    for j in range(n):
        means[j] = (1 - strays) * own[j] + strays * total * shares[4 * j + 2] + FLOOR
    if self.is_counted:
        take_logs(means, (n + BLOCK - 1) // BLOCK * BLOCK, &self.by_bin[LOG_MEANS, 0])
    self.n_bins, self.shares, self.total = n, shares, total
    self.n_features = <int> (self.feature_offsets[k + 1] - self.feature_offsets[k])
    self.spans, n = &self.flat_features[3 * self.feature_offsets[k]], 0
    for j in range(self.n_features):
        self.place[self.spans[3 * j]] = j
        n += self.spans[3 * j] < self.n_curved
    self.n_own_curved = n


cdef inline void begin_block(Finds self, int block, float* unseen) noexcept nogil:
    cdef float* silences = &self.by_bin[SILENCES, 0]
    self.shared.classes = &self.classes[0, block * BLOCK]
    find_silences(
        &self.by_bin[MEANS, 0], self.shares, self.n_bins, self.n_last,
        &self.multipliers[0, block * BLOCK], self.spread, SURE if self.is_presence else INFINITY,
        silences, self.base, unseen,
    )
    if self.is_counted:
        count_features(
            self.spans, self.n_features, &self.by_bin[LOG_MEANS, 0],
            &self.multipliers[1, block * BLOCK], self.spread, silences,
            &self.by_feature[FEATURES, 0],
        )
    elif self.n_features:
        span_features(
            self.spans, self.n_features, self.n_own_curved, self.is_presence, silences,
            self.n_bins, &self.by_bin[WORK, 0], &self.by_feature[FEATURES, 0],
            &self.by_feature[SLOPES, 0],
        )


cdef inline int choose(
    Finds self, Py_ssize_t* start, Py_ssize_t k, int block, const float* scales
) noexcept nogil:
    """The next batch of a pair's slots that keep this block and, if given, have a scale."""
    cdef const unsigned char* blocks = &self.slot_blocks[0, 0]
    cdef const int* reading = &self.reading[0]
    cdef Py_ssize_t s, after = min(start[0] + BATCH, self.slot_offsets[k + 1])
    cdef int n = 0
    cdef bint is_kept
    for s in range(start[0], after):
        self.chosen[n], self.slots[n] = reading[s], s
        is_kept = (blocks[2 * s] <= block) & (block < blocks[2 * s + 1])
        if scales != NULL:
            self.values[n] = scales[s]
            is_kept &= scales[s] != 0
        n += is_kept
    start[0] = after
    return n


cdef inline void credit_block(Finds self, int block, float* sums) noexcept nogil:
    cdef float* of_bins = &self.by_bin[OF_BINS, 0]
    cdef int i
    memset(of_bins, 0, self.n_bins * BLOCK * sizeof(float))
    if self.is_counted:
        for i in range(self.n_features):
            memcpy(
                of_bins + self.spans[3 * i + 1] * BLOCK, self.shared.of_features + i * BLOCK,
                BLOCK * sizeof(float),
            )
    elif self.n_features:
        credit_spans(
            self.spans, self.n_features, self.n_own_curved, &self.by_feature[SLOPES, 0],
            self.shared.of_features, self.n_bins, &self.by_bin[WORK, 0], of_bins,
        )
    credit_bins(
        &self.by_bin[MEANS, 0], self.shares, self.n_bins, self.n_last,
        &self.multipliers[0, block * BLOCK], self.spread, &self.by_bin[SILENCES, 0], self.lives,
        of_bins, self.is_counted, &self.by_bin[OF_MEANS, 0], sums,
    )


cdef inline void credit_pair(
    Finds self, Py_ssize_t k, double* of_efforts, double* rest
) noexcept nogil:
    cdef const int* bins = &self.bins[0] + self.bin_offsets[k]
    cdef const float* own = &self.by_bin[TRUE_MEANS, 0]
    cdef const float* means = &self.by_bin[MEANS, 0]
    cdef const float* of_logs = &self.by_bin[OF_MEANS, 0]
    cdef const float* shares = self.shares
    cdef float* of_means = &self.by_bin[WORK, 0]
    cdef float of_strays = 0, of_own = 0, of_hat = 0, slope
    cdef int j
    for j in range(self.n_bins):
        of_means[j] = sum_of(of_logs + j * BLOCK) / means[j]
        of_strays += of_means[j] * shares[4 * j + 2]
        of_own += of_means[j] * own[j]
    for j in range(self.n_bins):
        slope = (1 - self.strays) * of_means[j] + self.strays * of_strays
        of_efforts[bins[j]] += slope * own[j]
        of_hat += slope * self.efforts[bins[j]] * (shares[4 * j + 1] - shares[4 * j])
    rest[1] += of_hat
    rest[2] += of_strays * self.total - of_own
