cdef extern from "preservation_loops.h" nogil:
    enum:
        BLOCK

    const float FLOOR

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

    float sum_of(const float* x)
    void find_silences(
        const float* means, const float* log_means, const float* shares, int n, int n_last,
        const float* g, const float* log_g, float spread, float most, float* silences,
        float* features, float* base, float* unseen,
    )
    void span_features(
        const int* spans, int n, int n_curved, int is_presence, const float* silences, int n_bins,
        float* work, float* features, float* slopes,
    )
    void weigh_slots(const Slots* slots, int as_logs, float* weights, float* sums)
    void credit_slots(const Slots* slots, const float* weights, const float* scales)
    void credit_spans(
        const int* spans, int n, int n_curved, const float* slopes, const float* of_features,
        int n_bins, float* work, float* of_silences,
    )
    void credit_bins(
        const float* means, const float* shares, int n, int n_last, const float* g, float spread,
        const float* silences, const float* sampled, const float* unseen, const float* of_bins,
        int is_counted, float* of_means, float* sums,
    )
    void take_logs(const float* x, int n, float* logs)
