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
    Slots,
    Term,
    credit_bins,
    credit_slots,
    credit_spans,
    find_silences,
    span_features,
    sum_of,
    take_logs,
    weigh_slots,
)

N_IN_BLOCK = BLOCK

cdef enum:
    BATCH = 128  # slots at a time, which then stay in the nearest cache
    # A silence that makes a find certain. Ranges and presences put no limit on the effort, and
    # their silences cancel, so larger ones would leave only rounding error.
    SURE = 30

cdef enum:  # the rows of scratch memory
    TRUE_MEANS, MEANS, LOG_MEANS, WORK, OF_BINS, OF_MEANS, BY_BIN

cdef enum:
    SILENCES, FEATURES, SLOPES, OF_FEATURES, BY_BLOCK

cdef enum:
    BASE, OF_BASE, UNSEEN, BY_CLASS

cdef enum:  # what is kept of the weights
    SUMS, BLOCK_SUMS, LOG_PEAKS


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
    cdef Slots slots
    cdef int n_readings, n_curved, n_last, n_blocks
    cdef bint is_counted, is_presence
    cdef float spread, hat, strays
    # The pair at hand. Where finds are counted, each of its bins is a feature.
    cdef int n_bins, n_features, n_own_curved
    cdef const int* spans
    cdef const float* shares
    cdef float total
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
        self.bin_offsets, self.bins, self.bin_shares = local[:3]
        self.feature_offsets = local.feature_offsets
        self.flat_features = np.r_[local.features.ravel(), np.intc(0)]
        self.n_readings, self.n_curved = matrix.shape[0], mesh.patterns.n_curved
        self.n_last, self.n_blocks = has_strays, len(mesh.scores) // BLOCK
        self.is_counted, self.is_presence = mesh.bins.is_counted, is_presence
        most = 1 + max(np.diff(local.offsets).max(), np.diff(local.feature_offsets).max())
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

    cdef load(self, settings):
        cdef const float[::1] shifts = settings.shifts
        cdef int i
        self.efforts, self.classes = settings.efforts, settings.classes
        self.multipliers, self.is_idle = settings.multipliers, settings.is_idle
        self.spread, self.hat, self.strays = settings.spread, settings.hat, settings.strays
        self.slots.classes = &self.classes[0, 0]
        for i in range(self.n_readings):
            self.readings[i].shift = shifts[i]

    cdef visit(self, settings, int task, float[::1] values):
        """Every slot. Returns the chance of being unseen, by pair and class."""
        cdef float[:, ::1] unseen = np.zeros((len(self.blocks), self.n_blocks * BLOCK), np.float32)
        cdef Py_ssize_t k
        self.load(settings)
        with nogil:
            for k in range(unseen.shape[0]):
                if not self.is_idle[k]:
                    begin_pair(self, k, &unseen[k, 0])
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
        chance of being unseen by pair and class."""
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
        cdef Py_ssize_t k
        cdef int block, i
        self.load(settings)
        of_classes = np.zeros_like(self.classes)
        self.slots.of_classes = &of_classes[0, 0] if by_row else NULL
        with nogil:
            for k in range(unseen.shape[0]):
                if self.is_idle[k]:
                    continue
                begin_pair(self, k, &self.by_class[UNSEEN, 0])
                clear(&self.by_bin[OF_MEANS, 0], self.n_bins)
                clear(self.slots.of_base, self.n_blocks)
                for block in range(self.blocks[k, 0], self.blocks[k, 1]):
                    clear(&self.by_block[OF_FEATURES, block, 0], self.n_features)
                while next_batch(self, k):
                    weigh_slots(&self.slots, False, &self.weights[0], NULL)
                    credit_slots(&self.slots, &self.weights[0], &of_slots[0])
                for block in range(self.blocks[k, 0], self.blocks[k, 1]):
                    credit_block(self, block, &unseen[k, block * BLOCK], sums)
                    for i in range(BLOCK):
                        of_multipliers[block * BLOCK + i] += sums[i]
                    rest[0] += sum_of(sums + BLOCK)
                credit_pair(self, k, &of_efforts[0], &rest[0])
        return np.asarray(of_efforts), np.asarray(of_multipliers), np.asarray(of_classes), rest


cdef inline void clear(float* rows, int n) noexcept nogil:
    memset(rows, 0, n * BLOCK * sizeof(float))


cdef inline void begin_pair(Finds self, Py_ssize_t k, float* unseen) noexcept nogil:
    """Its features in every block that it keeps."""
    cdef int block, j, n = <int> (self.feature_offsets[k + 1] - self.feature_offsets[k])
    cdef const int* spans = &self.flat_features[3 * self.feature_offsets[k]]
    find_means(self, k)
    self.slots.after = self.slot_offsets[k]
    self.spans, self.n_features, self.n_own_curved = spans, n, 0
    if self.is_counted:
        self.n_features = self.n_bins
        for j in range(n):
            self.place[spans[3 * j]] = spans[3 * j + 1]
    else:
        for j in range(n):
            self.place[spans[3 * j]] = j
            self.n_own_curved += spans[3 * j] < self.n_curved
    for block in range(self.blocks[k, 0], self.blocks[k, 1]):
        find_features(self, block, unseen + block * BLOCK)


cdef inline void find_means(Finds self, Py_ssize_t k) noexcept nogil:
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


cdef inline void find_features(Finds self, int block, float* unseen) noexcept nogil:
    cdef float* silences = &self.by_block[SILENCES, block, 0]
    cdef float* features = &self.by_block[FEATURES, block, 0]
    find_silences(
        &self.by_bin[MEANS, 0], &self.by_bin[LOG_MEANS, 0] if self.is_counted else NULL,
        self.shares, self.n_bins, self.n_last, &self.multipliers[0, block * BLOCK],
        &self.multipliers[1, block * BLOCK], self.spread, SURE if self.is_presence else INFINITY,
        silences, features, &self.by_class[BASE, block * BLOCK], unseen,
    )
    if self.n_features and not self.is_counted:
        span_features(
            self.spans, self.n_features, self.n_own_curved, self.is_presence, silences,
            self.n_bins, &self.by_bin[WORK, 0], features, &self.by_block[SLOPES, block, 0],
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


cdef inline void credit_block(
    Finds self, int block, const float* unseen, float* sums
) noexcept nogil:
    cdef float* of_features = &self.by_block[OF_FEATURES, block, 0]
    cdef float* of_bins = of_features if self.is_counted else &self.by_bin[OF_BINS, 0]
    if not self.is_counted:
        clear(of_bins, self.n_bins)
    if self.n_features and not self.is_counted:
        credit_spans(
            self.spans, self.n_features, self.n_own_curved, &self.by_block[SLOPES, block, 0],
            of_features, self.n_bins, &self.by_bin[WORK, 0], of_bins,
        )
    credit_bins(
        &self.by_bin[MEANS, 0], self.shares, self.n_bins, self.n_last,
        &self.multipliers[0, block * BLOCK], self.spread, &self.by_block[SILENCES, block, 0],
        &self.by_class[OF_BASE, block * BLOCK], unseen, of_bins, self.is_counted,
        &self.by_bin[OF_MEANS, 0], sums,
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
