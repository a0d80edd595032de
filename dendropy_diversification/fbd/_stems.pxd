from dendropy_diversification.fbd._finds cimport Finds
from dendropy_diversification.fbd._history cimport History


cdef int regrow(History history, Finds finds, int i) except -1 nogil
cdef int swap_founder(History history, Finds finds) except -1 nogil
cdef int join_or_leave_founders(History history, Finds finds, int i, double kappa) except -1 nogil
