cdef extern from "pair_loops.h" nogil:
    enum:
        BLOCK

    ctypedef struct Shares:
        pass

    ctypedef struct Pair:
        const float* efforts
        float hat, strays, spread
        const float* g
        const float* over_g
        const int* bins
        const Shares* shares
        int n_rows, n_met
        float outside_share, n_outside
        const int* spans
        int n_features
        float* own_efforts
        float* own
        float* means
        float* met

    ctypedef struct Credits:
        double spread, hat, strays
        double* efforts
        float* log_g
        float* log_g_rows
        float* means
        float outside

    void find_means(Pair* pair)
    void close_silences(
        const Pair* pair, int first, int after, const float* logs, float* unseen, float* base
    )
    void credit_outside(const Pair* pair, int block, const float* sampled, Credits* out)
    void credit_means(const Pair* pair, Credits* out)

cdef extern from "count_loops.h" nogil:
    void count_silences(const Pair* pair, int first, int after, float* logs)
    void count_features(const Pair* pair, int first, int after, Py_ssize_t stride, float* features)
    void credit_counts(
        const Pair* pair, int first, int after, Py_ssize_t stride, const float* logs,
        const float* lives, const float* of_features, Credits* out,
    )

cdef extern from "span_loops.h" nogil:
    void span_silences(const Pair* pair, int block, float most, float* silences, float* logs)
    void span_features(
        const int* spans, int n, int n_curved, int is_presence, const float* silences, int n_bins,
        float* work, float* features, float* slopes,
    )
    void credit_spans(
        const int* spans, int n, int n_curved, const float* slopes, const float* of_features,
        int n_bins, float* work, float* of_silences,
    )
    void credit_silences(
        const Pair* pair, int block, const float* silences, const float* lives,
        const float* of_silences, Credits* out,
    )

cdef extern from "slot_loops.h" nogil:
    ctypedef struct Reading:
        int first, after, row
        float shift

    ctypedef struct Term:
        int feature
        float count

    ctypedef struct Slots:
        const Reading* readings
        const Term* terms
        const int* reading
        const unsigned char* blocks
        const int* place
        Py_ssize_t first, after, n_blocks, stride
        const float* classes
        const float* base
        const float* features
        float* of_classes
        float* of_base
        float* of_features

    void weigh_slots(const Slots* slots, int as_logs, float* weights, float* sums)
    void credit_slots(const Slots* slots, const float* weights, const float* scales)
