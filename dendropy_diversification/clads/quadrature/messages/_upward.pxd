cimport cython
from numpy.random cimport bitgen_t

from dendropy_diversification.clads.quadrature.messages._branches cimport (
    Branches,
    needs_implicit_steps,
)
from dendropy_diversification.clads.quadrature.messages._grid cimport Grid
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport prefetch
from dendropy_diversification.clads.quadrature.messages._propagators cimport Propagators
from dendropy_diversification.clads.quadrature.messages._tables cimport (
    ByTable,
    ScaledTables,
    Tables,
)
from dendropy_diversification.clads.quadrature.messages._timed_tables cimport TimedTables


@cython.final
cdef class Messages:
    cdef ScaledTables source
    cdef TimedTables timed  # the source in its place, if not None
    cdef ByTable by_table
    cdef Branches branches
    cdef const Tables* tables  # the source's
    cdef Grid* grid  # the branches'
    cdef const int[::1] left, right, parent
    cdef int n_nodes
    cdef double log_fractions  # summed over the living tips

    cdef bint prefers_stiff_steps  # to propagators, on this pass
    cdef Propagators propagators
    cdef readonly bint uses_propagators
    cdef const double[::1] span  # by node, log(length / age at the bottom)
    cdef int[::1] first_cell  # by node, where its window starts in the propagators' grid
    cdef unsigned char[::1] is_tabled  # by propagated node, whether its D is that of all cherries

    cdef double root_low, root_spacing
    cdef int n_root
    cdef double* root_weights  # cumulative
    cdef Py_ssize_t root_capacity

    cdef void message(self, int child, double* out) noexcept nogil
    cdef double scaled_low(self, int node) noexcept nogil
    cdef double plan_switch(self, bitgen_t* rng) noexcept nogil
    cdef int switch(self) except -1 nogil
    cdef int switch_to_propagators(self) except -1 nogil
    cdef bint look_up_cherry(self, int node) noexcept nogil
    cdef void propagate(self, int node) noexcept nogil
    cdef double start_branch(self, int node) noexcept nogil
    cdef double climb(self, double allowed_steps) except? -1 nogil
    cdef double crown_message(self, int child, double x) noexcept nogil
    cdef double close_root(
        self, const double* prior, double x, bint survival, bitgen_t* rng
    ) except? -1 nogil


cdef inline bint is_propagated(Messages messages, int node) noexcept nogil:
    return messages.uses_propagators and not needs_implicit_steps(messages.branches, node)


cdef inline void fetch_ahead(Messages messages, int node) noexcept nogil:
    """The propagators' scattered reads keep the processor from foreseeing these."""
    node = min(max(node, 0), messages.n_nodes - 1)
    prefetch(&messages.left[node])
    prefetch(&messages.right[node])
    prefetch(&messages.parent[node])
    prefetch(&messages.span[node])
    prefetch(&messages.branches.log_age[node])
    prefetch(&messages.branches.crown_rate[node])
    prefetch(&messages.first_cell[node])
    prefetch(messages.branches.windows + node)
    prefetch(messages.tables.first_table + node)
    prefetch(messages.tables.table_weights + 4 * node)
