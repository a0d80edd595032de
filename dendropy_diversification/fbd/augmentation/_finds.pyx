"""What a species' fossils say about its life. Their ages are integrated out.

A move that needs the age of the oldest or youngest fossil draws it afresh, given the life.
"""

cimport cython
from libc.math cimport INFINITY, exp, expm1, log

from dendropy_diversification.fbd._common cimport COUNTED, EXACT, PRESENT, UNWATCHED, allocate
from dendropy_diversification.fbd.augmentation._skyline cimport exponential_below, locate
from dendropy_diversification.fbd.augmentation._tally cimport add_watched_end
from dendropy_diversification._native._random cimport accept, exponential, uniform


# The part of a term's span that a species lived through, in ages and on the fossil clock.
cdef struct Overlap:
    double young
    double old
    double start
    double mass
    int young_interval
    int old_interval


@cython.final
cdef class Finds:
    def __init__(self, History history, terms):
        cdef int t, i, n = history.n, n_terms = len(terms.kind)
        cdef double least, most
        cdef const double[::1] young = terms.young, old = terms.old
        cdef const Py_ssize_t[::1] kind = terms.kind, count = terms.n_fossils
        cdef const Py_ssize_t[::1] offsets = terms.offsets
        self.memory = []
        self.history, self.sky = history, history.sky
        self.species, self.rng = history.species, history.rng
        self.terms = <Term*> allocate(self.memory, n_terms * sizeof(Term))
        self.offsets = <int*> allocate(self.memory, (3 * n + 1) * sizeof(int))
        self.n_loose = self.offsets + 2 * n + 1
        self.n_fossils = <double*> allocate(self.memory, 3 * n * sizeof(double))
        self.expected, self.slack = self.n_fossils + n, self.n_fossils + 2 * n
        for i in range(2 * n + 1):
            self.offsets[i] = offsets[i]
        for t in range(n_terms):
            self.terms[t] = Term(
                young[t],
                old[t],
                0,
                kind[t],
                count[t],
                locate(self.sky, young[t]).cell.interval,
                locate(self.sky, old[t]).cell.interval,
            )
            if old[t] > young[t] and old[t] == self.sky.bounds[self.terms[t].old_interval]:
                self.terms[t].old_interval -= 1
        for i in range(n):
            least, most = self.sky.end, self.sky.top
            for t in range(offsets[2 * i], offsets[2 * i + 1]):
                self.n_loose[i] += count[t] if kind[t] == COUNTED else 0
                if kind[t] != UNWATCHED:
                    least, most = max(least, young[t]), min(most, old[t])
            self.slack[i] = 0 if self.species[i].extant else max(most - least, 0.0)

    cdef double oldest(self, int i) noexcept nogil:
        """Draw the age of a species' oldest fossil; the end of its life if it has none."""
        cdef Species* one = self.species + i
        cdef double age = one.death
        cdef Term* term
        cdef Overlap part
        cdef int t
        for t in range(self.offsets[2 * i + one.reading], self.offsets[2 * i + one.reading + 1]):
            term = self.terms + t
            if term.old <= age:
                break
            if term.kind == EXACT:
                return term.old
            part = overlap(self.sky, term, one.birth, one.death)
            age = max(age, age_at(self.sky, &part, part.mass - depth(self, term, &part, one)))
        return age

    cdef double youngest(self, int i) noexcept nogil:
        cdef Species* one = self.species + i
        cdef double age = one.birth, offset
        cdef Term* term
        cdef Overlap part
        cdef int t, first = self.offsets[2 * i + one.reading]
        for t in range(self.offsets[2 * i + one.reading + 1] - 1, first - 1, -1):
            term = self.terms + t
            if term.young >= age:
                continue
            if term.kind == EXACT:
                age = term.young
                continue
            part = overlap(self.sky, term, one.birth, one.death)
            offset = depth(self, term, &part, one)
            if offset < INFINITY:
                age = min(age, age_at(self.sky, &part, offset))
        return age

    cdef double reach(self, int i) noexcept nogil:
        """The oldest age of a species' life that its record has a bearing on."""
        cdef Species* one = self.species + i
        cdef int slot = 2 * i + one.reading
        if self.offsets[slot] == self.offsets[slot + 1]:
            return one.death
        return min(self.terms[self.offsets[slot]].old, one.birth)

    cdef double limit(self, int i, bint of_birth) noexcept nogil:
        """The youngest birth, or else the oldest death, that the record and the other end allow."""
        cdef Species* one = self.species + i
        cdef double age = one.death if of_birth else one.birth
        cdef int t
        for t in range(self.offsets[2 * i + one.reading], self.offsets[2 * i + one.reading + 1]):
            if self.terms[t].kind != UNWATCHED:
                age = max(age, self.terms[t].young) if of_birth else min(age, self.terms[t].old)
        return age

    cdef double log_weight(
        self, int i, double birth, double death, double multiplier
    ) noexcept nogil:
        """Of a species' record given its life, but for exp(−∫ψ) and factors of the rates alone."""
        cdef int t, slot = 2 * i + self.species[i].reading
        cdef double total = 0, mass
        cdef Term* term
        for t in range(self.offsets[slot], self.offsets[slot + 1]):
            term = self.terms + t
            if term.kind == EXACT:
                if not death <= term.old <= birth:
                    return -INFINITY
                total += term.count * log(multiplier)
                continue
            mass = multiplier * overlap(self.sky, term, birth, death).mass
            if term.kind == UNWATCHED:
                total += mass
            elif term.kind == COUNTED:
                total += term.count * log(mass)
            else:
                total += mass + log(-expm1(-mass))
        return total

    cdef void choose_reading(self, int i) noexcept nogil:
        cdef Species* one = self.species + i
        cdef double before
        if self.offsets[2 * i + 1] < self.offsets[2 * i + 2]:
            before = self.log_weight(i, one.birth, one.death, one.multiplier)
            one.reading = 1 - one.reading
            if not accept(
                self.rng, self.log_weight(i, one.birth, one.death, one.multiplier) - before
            ):
                one.reading = 1 - one.reading

    cdef void count(self, int i, Tally tally) noexcept nogil:
        """Draw the interval of each fossil that the record implies, and tally it."""
        cdef Species* one = self.species + i
        cdef double* fossils = tally.events + 2 * self.sky.n_intervals
        cdef double n_fossils = 0, offset
        cdef double expected = fossil_clock(self.sky, one.birth) - fossil_clock(self.sky, one.death)
        cdef Term* term
        cdef Overlap part
        cdef int t, _
        for t in range(self.offsets[2 * i + one.reading], self.offsets[2 * i + one.reading + 1]):
            term = self.terms + t
            n_fossils += term.count
            if term.kind <= COUNTED and term.young_interval == term.old_interval:
                fossils[term.old_interval] += term.count
                continue
            part = overlap(self.sky, term, one.birth, one.death)
            if term.kind == UNWATCHED:
                term.unwatched_below = part.old
                expected -= part.mass
            elif term.kind == PRESENT:
                # Only the oldest fossil in the bin counts; younger ones would add nothing.
                offset = part.mass - depth(self, term, &part, one)
                term.unwatched_below = age_at(self.sky, &part, offset)
                fossils[interval_at(self.sky, &part, offset)] += 1
                expected -= offset
            elif part.young_interval == part.old_interval:
                fossils[part.old_interval] += term.count
            else:
                for _ in range(term.count):
                    fossils[interval_at(self.sky, &part, part.mass * uniform(self.rng))] += 1
        self.n_fossils[i], self.expected[i] = n_fossils, max(expected, 0.0)

    cdef void watch(self, int i, Tally tally) noexcept nogil:
        """Tally the time in which a fossil of the species would have been counted."""
        cdef Species* one = self.species + i
        cdef Term* term
        cdef double young
        cdef int t
        add_watched_end(tally, locate(self.sky, one.birth), one.multiplier)
        add_watched_end(tally, locate(self.sky, one.death), -one.multiplier)
        for t in range(self.offsets[2 * i + one.reading], self.offsets[2 * i + one.reading + 1]):
            term = self.terms + t
            young = max(term.young, one.death)
            if term.kind >= PRESENT and term.unwatched_below > young:
                add_watched_end(tally, locate(self.sky, term.unwatched_below), -one.multiplier)
                add_watched_end(tally, locate(self.sky, young), one.multiplier)


cdef inline double fossil_clock_in(Skyline sky, double age, int j) noexcept nogil:
    return sky.fossil_total[j] + sky.rates[2 * sky.n_intervals + j] * (age - sky.bounds[j])


cdef inline double fossil_clock(Skyline sky, double age) noexcept nogil:
    return fossil_clock_in(sky, age, locate(sky, age).cell.interval)


cdef inline Overlap overlap(Skyline sky, Term* term, double birth, double death) noexcept nogil:
    cdef Overlap part
    part.young = max(term.young, death)
    part.old = max(min(term.old, birth), part.young)
    part.young_interval, part.old_interval = term.young_interval, term.old_interval
    while part.old_interval > part.young_interval and sky.bounds[part.old_interval] > part.old:
        part.old_interval -= 1
    while (
        part.young_interval < part.old_interval
        and sky.bounds[part.young_interval + 1] <= part.young
    ):
        part.young_interval += 1
    part.start = fossil_clock_in(sky, part.young, part.young_interval)
    part.mass = fossil_clock_in(sky, part.old, part.old_interval) - part.start
    return part


cdef inline int interval_at(Skyline sky, Overlap* part, double offset) noexcept nogil:
    cdef int j = part.young_interval
    while j < part.old_interval and sky.fossil_total[j + 1] <= part.start + offset:
        j += 1
    return j


cdef inline double age_at(Skyline sky, Overlap* part, double offset) noexcept nogil:
    """The age at `offset` on the fossil clock from the young end; minus infinity passes through."""
    cdef int j = interval_at(sky, part, offset)
    cdef double age = sky.bounds[j] + (
        (part.start + offset - sky.fossil_total[j]) / sky.rates[2 * sky.n_intervals + j]
    )
    return min(max(age, part.young), part.old) if offset > -INFINITY else offset


cdef inline double depth(Finds finds, Term* term, Overlap* part, Species* one) noexcept nogil:
    """How far from either end, on the fossil clock, the nearest fossil lies. Infinite if none."""
    cdef double wait
    if term.kind == UNWATCHED:
        wait = exponential(finds.rng) / one.multiplier
        return wait if wait < part.mass else INFINITY
    if part.mass <= 0:
        return 0
    if term.kind == PRESENT:
        return exponential_below(finds.rng, one.multiplier * part.mass) / one.multiplier
    if term.count == 1:
        return part.mass * uniform(finds.rng)
    return part.mass * (1 - exp(-exponential(finds.rng) / term.count))
