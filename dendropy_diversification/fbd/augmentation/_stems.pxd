from dendropy_diversification.fbd.augmentation._finds cimport Finds
from dendropy_diversification.fbd.augmentation._history cimport History
from dendropy_diversification.fbd.augmentation._ledger cimport Ledger


cdef int regrow(History history, Finds finds, Ledger ledger, int i) except -1 nogil
cdef int swap_attachments(History history, Finds finds, int i, int j) except -1 nogil
cdef int shift_relay(History history, Finds finds, Ledger ledger, int rank) except -1 nogil
cdef int refill(History history, Finds finds, int i) except -1 nogil
