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

    ctypedef struct Shared:
        const Reading* readings
        const Term* terms
        const int* place
        Py_ssize_t n_blocks
        const float* classes
        const float* base
        const float* features
        float* of_classes
        float* of_base
        float* of_features

    float sum_of(const float* x)
    void exponentiate(float* x, Py_ssize_t n)
    void find_silences(
        const float* means, const float* shares, int n, int n_last, const float* g, float spread,
        float most, float* silences, float* base, float* unseen,
    )
    void count_features(
        const int* spans, int n, const float* log_means, const float* log_g, float spread,
        const float* silences, float* features,
    )
    void span_features(
        const int* spans, int n, int n_curved, int is_presence, const float* silences, int n_bins,
        float* work, float* features, float* slopes,
    )
    void weigh_readings(
        const Shared* shared, const int* chosen, int n, int as_logs, float* weights, float* sums
    )
    void credit_readings(
        const Shared* shared, const int* chosen, int n, const float* scales, const float* weights
    )
    void credit_spans(
        const int* spans, int n, int n_curved, const float* slopes, const float* of_features,
        int n_bins, float* work, float* of_silences,
    )
    void credit_bins(
        const float* means, const float* shares, int n, int n_last, const float* g, float spread,
        const float* silences, const float* lives, const float* of_bins, int is_counted,
        float* of_means, float* sums,
    )
    void take_logs(const float* x, int n, float* logs)
