from dendropy_diversification.fbd._finds cimport Finds
from dendropy_diversification.fbd._history cimport History


cdef void redraw_death(History history, Finds finds, int i) noexcept nogil
cdef void stretch_life(History history, Finds finds, int i, double variation) noexcept nogil
