cimport cython

from dendropy_diversification.clads.process._inheritance cimport Process
from dendropy_diversification.clads.process._unsampled cimport Extent, Unsampled
from dendropy_diversification.clads.quadrature.messages._grid cimport Grid

cdef enum Quantity:
    HIDING = 0  # 2 K E: a split after which either daughter may be the one that leaves no sample
    DAUGHTER_TIP = 1  # K T / f
    TIP = 2  # T / f, where T is the chance of leaving exactly one sample
    DAUGHTER_SAMPLED = 3  # K (1 - E)
    JUMPING_TIP = 4  # the part of K T / f that comes by a jump
    N_QUANTITIES = 5
    N_TRANSPOSED = 3  # the first three are also stored for reading across a grid

cdef struct Tables:
    Grid grid
    int n_points
    double step
    double per_step
    double per_cell
    int n_fractions
    const double* fractions
    int n_mixed  # tables that one branch's values are interpolated from: 1 or 4
    const int* first_table  # by branch
    const double* table_weights  # by branch, 4 each
    double* values
    double* transposed
    int padding  # of a transposed row at each end: the most that is read at once
    int row_length
    double* memory
    Py_ssize_t capacity
    double* newton_memory
    Py_ssize_t newton_capacity


@cython.final
cdef class ScaledTables(Unsampled):
    cdef Tables tables
    cdef object mixture

    cdef int solve(self, const Grid* grid, const Process* process, double crown_age) except -1 nogil
    cdef double daughter_tip(self, int branch, double x, double log_age) noexcept nogil
    cdef double value(self, Quantity quantity, int branch, double s) noexcept nogil
    cdef void daughter_tip_across(
        self, int branch, double low, double log_age, double* out, int size
    ) noexcept nogil


@cython.final
cdef class ByTable(Unsampled):
    cdef ScaledTables source


cdef inline double* values_of(const Tables* tables, Quantity quantity, int table) noexcept nogil:
    return tables.values + tables.n_points * (<Py_ssize_t> table * N_QUANTITIES + quantity)


cdef inline Py_ssize_t transposed_size(const Tables* tables) noexcept nogil:
    return <Py_ssize_t> (tables.grid.subdivisions + 3) * tables.row_length


cdef inline const double* row_before(
    const Tables* tables, Quantity quantity, int branch, double s, double* share
) noexcept nogil:
    """The first of the four transposed rows nearest s, and how far s is past the second."""
    cdef int stride = tables.grid.subdivisions
    cdef double cells = (s - tables.grid.table_low) * tables.per_cell + tables.padding
    cdef int column, row
    cells = min(max(cells, 0.0), <double> (tables.row_length - tables.padding))
    column = <int> cells
    row = <int> ((cells - column) * stride)
    share[0] = (cells - column) * stride - row
    return tables.transposed + row * tables.row_length + column + transposed_size(tables) * (
        tables.first_table[branch] * N_TRANSPOSED + <int> quantity
    )
