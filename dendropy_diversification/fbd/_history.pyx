"""The latent history: each sampled species' life, stem and parent.

Drawing a parent for each species, uniformly among the γ lineages alive at its attachment, removes
γ from the density. Every other move then looks only at a parent and its children.
"""

import numpy as np

cimport cython
from libc.string cimport memcpy, memset

from dendropy_diversification.fbd._skyline cimport Moment, allocate, locate
from dendropy_diversification.inference._random cimport bit_generator_of, uniform

_TIMES = ("attachment", "birth", "death", "log_multiplier", "multiplier")
_COUNTS = ("first_ghost", "n_ghosts", "reading", "extant")
_LINKS = ("parent", "first_child", "next_sibling", "founder_slot")
_SPECIES = np.dtype([(n, "f8") for n in _TIMES] + [(n, np.intc) for n in _COUNTS + _LINKS])
_GHOST = np.dtype([("handover", "f8"), ("kind", np.intp)], align=True)


cdef void* address(array) except NULL:
    cdef unsigned char[::1] raw = array.view(np.uint8)
    return &raw[0]


@cython.final
cdef class History:
    def __init__(self, Skyline sky, model, attachment, death, generator):
        self.memory = [generator]
        self.sky, self.rng = sky, bit_generator_of(generator)
        self.windowed, self.conditioned = model.window.start is not None, model.conditioned
        self.unseen_alive = 1 - model.window.rho_fossil
        self.n = len(attachment)
        self.table = np.zeros(self.n, _SPECIES)
        self.table["attachment"] = self.table["birth"] = attachment
        self.table["death"], self.table["extant"], self.table["multiplier"] = death, model.extant, 1
        self.species = <Species*> address(self.table)
        self.order = <int*> allocate(self.memory, (4 * self.n + sky.n_cells + 2) * sizeof(int))
        self.founders = self.order + self.n
        self.scratch = self.founders + self.n
        self.buckets = self.scratch + self.n
        self.cell_offsets = self.buckets + self.n + 1
        self.pool = np.zeros(0, _GHOST)
        self.grow()

    def get_state(self):
        state = {name: self.table[name].copy() for name in _TIMES + _COUNTS}
        return state | {name: self.pool[name][: self.n_ghosts].copy() for name in _GHOST.names}

    def set_state(self, state):
        for name in _TIMES + _COUNTS:
            self.table[name] = state[name]
        self.n_ghosts = len(state["kind"])
        while self.capacity <= self.n_ghosts:
            self.grow()
        for name in _GHOST.names:
            self.pool[name][: self.n_ghosts] = state[name]

    cdef int grow(self) except -1 nogil:
        with gil:
            if self.capacity > 2**26:
                raise MemoryError(
                    "The history has over 100 million unsampled ancestors. Check that the priors "
                    "of the rates are in the time unit of the record."
                )
            self.pool = np.concatenate([self.pool, np.zeros(self.capacity + 64, _GHOST)])
            self.spare_pool = np.zeros_like(self.pool)
            self.ghosts, self.spare = <Ghost*> address(self.pool), <Ghost*> address(self.spare_pool)
            self.capacity = len(self.pool)
        return 0

    cdef void compact(self) noexcept nogil:
        """Drop the ghosts of stems that have been replaced."""
        cdef int i, k, used = 0
        cdef Species* one
        for i in range(self.n):
            one = self.species + i
            for k in range(one.n_ghosts):
                self.spare[used + k] = self.ghosts[one.first_ghost + k]
            one.first_ghost = used
            used += one.n_ghosts
        memcpy(self.ghosts, self.spare, used * sizeof(Ghost))
        self.n_ghosts = used

    cdef void sort(self) noexcept nogil:
        """Order by attachment in linear time: each cell gets as many buckets as it has species."""
        cdef int i, c, at, count, n_cells = self.sky.n_cells
        cdef int* offsets = self.cell_offsets
        cdef Moment moment
        cdef double part, age
        memset(self.buckets, 0, (self.n + n_cells + 2) * sizeof(int))
        for i in range(self.n):
            offsets[n_cells - locate(self.sky, self.species[i].attachment).cell.index] += 1
        for c in range(n_cells):
            offsets[c + 1] += offsets[c]
        for i in range(self.n):
            moment = locate(self.sky, self.species[i].attachment)
            c = n_cells - 1 - moment.cell.index
            count = offsets[c + 1] - offsets[c]
            part = (moment.cell[1].start - moment.age) / (moment.cell[1].start - moment.cell.start)
            self.scratch[i] = offsets[c] + min(<int> (part * count), count - 1)
            self.buckets[self.scratch[i] + 1] += 1
        for i in range(self.n):
            self.buckets[i + 1] += self.buckets[i]
        for i in range(self.n):
            self.order[self.buckets[self.scratch[i]]] = i
            self.buckets[self.scratch[i]] += 1
        for c in range(1, self.n):
            i, at = self.order[c], c
            age = self.species[i].attachment
            while at > 0 and self.species[self.order[at - 1]].attachment < age:
                self.order[at] = self.order[at - 1]
                at -= 1
            self.order[at] = i

    cdef void draw_parents(self) noexcept nogil:
        """One pass from old to young. A dead lineage leaves the candidates when it is drawn."""
        cdef int* candidates = self.scratch
        cdef int rank, i, slot, parent, n_candidates = 0
        cdef Species* one
        self.n_founders = 0
        for rank in range(self.n):
            i = self.order[rank]
            one = self.species + i
            one.first_child = parent = NOBODY
            if rank > 0 and one.attachment < self.sky.top:
                while True:
                    slot = <int> (uniform(self.rng) * n_candidates)
                    parent = candidates[slot]
                    if self.species[parent].death < one.attachment or n_candidates == 1:
                        break
                    n_candidates -= 1
                    candidates[slot] = candidates[n_candidates]
            self.adopt(i, parent)
            candidates[n_candidates] = i
            n_candidates += 1

    cdef void adopt(self, int child, int parent) noexcept nogil:
        """Give a species its parent, or with NOBODY make it a founder."""
        cdef Species* one = self.species + child
        one.parent = parent
        if parent == NOBODY:
            one.founder_slot = self.n_founders
            self.founders[self.n_founders] = child
            self.n_founders += 1
        else:
            one.next_sibling = self.species[parent].first_child
            self.species[parent].first_child = child

    cdef void orphan(self, int child) noexcept nogil:
        """Undo `adopt`."""
        cdef Species* one = self.species + child
        cdef int* link
        if one.parent == NOBODY:
            self.n_founders -= 1
            self.founders[one.founder_slot] = self.founders[self.n_founders]
            self.species[self.founders[self.n_founders]].founder_slot = one.founder_slot
        else:
            link = &self.species[one.parent].first_child
            while link[0] != child:
                link = &self.species[link[0]].next_sibling
            link[0] = one.next_sibling
