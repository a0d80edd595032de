"""The factors that tie species together: λγ at each attachment, and those of the founders.

Moving one end of a lineage changes γ by one at each attachment that it passes. These lie side by
side in a sorted array, so a move costs about a processor cycle for each.
"""

cimport cython
from libc.math cimport nextafter
from libc.string cimport memmove, memset

from dendropy_diversification.fbd._common cimport allocate
from dendropy_diversification.fbd.augmentation._skyline cimport Moment, locate, wide_void


# How many attachments are older than an age and than a new age, and how many deaths than the new.
cdef struct Ranks:
    int old
    int new
    int dead


@cython.final
cdef class Ledger:
    def __init__(self, History history):
        cdef int n = history.n
        self.memory = []
        self.history, self.sky, self.n = history, history.sky, n
        self.births = <double*> allocate(self.memory, 3 * n * sizeof(double))
        self.gammas, self.deaths = self.births + n, self.births + 2 * n
        self.places = <int*> allocate(self.memory, (2 * n + self.sky.n_cells + 2) * sizeof(int))
        self.buckets, self.cell_offsets = self.places + n, self.places + 2 * n + 1
        self.born = <int*> allocate(self.memory, 2 * n * sizeof(int))
        self.dead = self.born + n

    cdef void rebuild(self) noexcept nogil:
        cdef int i, n_dead = 0
        for i in range(self.n):
            self.gammas[i] = self.history.species[i].attachment
        sort(self, self.gammas, self.births, self.born)
        for i in range(self.n):
            self.gammas[i] = self.history.species[i].death
        sort(self, self.gammas, self.deaths, self.dead)
        for i in range(self.n):
            while n_dead < self.n and self.deaths[n_dead] > self.births[i]:
                n_dead += 1
            self.gammas[i] = i - n_dead if self.births[i] < self.sky.top else 0

    cdef int n_founders(self) noexcept nogil:
        """Of a window."""
        return n_older(self, nextafter(self.sky.top, 0), 0).old

    cdef Relay relay(self, int rank) noexcept nogil:
        """The one that begins with the attachment of this rank, which must have a γ of 1."""
        cdef double birth = self.births[rank], death = self.deaths[rank - 1]
        cdef double older = self.births[rank - 1], younger = self.deaths[rank]
        if rank > 1:
            older = min(older, self.deaths[rank - 2])
        if rank + 1 < self.n:
            younger = max(younger, self.births[rank + 1])
        if death <= younger or self.dead[rank - 1] == self.born[rank]:
            return Relay(-1, -1, 0, 0)
        return Relay(self.dead[rank - 1], self.born[rank], younger - death, older - birth)

    cdef void move_relay(self, int rank, double step) noexcept nogil:
        self.births[rank] += step
        self.deaths[rank - 1] += step

    cdef double price_attachment(self, double age, double new_age) noexcept nogil:
        """The ratio of the factors if an attachment moved. The deaths must be up to date."""
        cdef double top = self.sky.top, ratio = 1, gamma = 0
        cdef Ranks ranks = n_older(self, age, new_age)
        cdef int rank = self.n_founders() - 1 if age == top else ranks.old
        cdef int new_rank, first, after
        if new_age == top:
            new_rank = rank if age == top else self.n_founders()
        else:
            new_rank = ranks.new - (new_age < age)
            gamma = new_rank - ranks.dead
        self.shift = Shift(rank, new_rank, new_age, gamma)
        first = min(rank, new_rank) + (new_rank > rank)
        after = max(rank, new_rank) + (new_rank > rank)
        if self.history.windowed:
            ratio = self.history.kappa[0] if new_age == top else gamma * birth_rate(self, new_age)
            ratio /= self.history.kappa[0] if age == top else (
                self.gammas[rank] * birth_rate(self, age)
            )
        else:
            ratio = (gamma if new_rank else 1) * birth_rate(self, new_age)
            ratio /= (self.gammas[rank] if rank else 1) * birth_rate(self, age)
            if rank == 0 or new_rank == 0:
                ratio *= origin_divisor(self, self.births[0])
                ratio /= origin_divisor(self, self.births[1] if new_rank else new_age)
                # A species that gains or loses the founder's place has a γ of 1 without it.
                first += rank != new_rank
        return ratio * crossing(self.gammas + first, after - first, 1 if new_rank < rank else -1)

    cdef void move_attachment(self) noexcept nogil:
        """Make the move last priced."""
        cdef int i, rank = self.shift.rank, new_rank = self.shift.new_rank
        cdef double* births = self.births
        cdef double* gammas = self.gammas
        if new_rank < rank:
            memmove(births + new_rank + 1, births + new_rank, (rank - new_rank) * sizeof(double))
            for i in range(rank, new_rank, -1):
                gammas[i] = gammas[i - 1] + 1
        elif new_rank > rank:
            memmove(births + rank, births + rank + 1, (new_rank - rank) * sizeof(double))
            for i in range(rank, new_rank):
                gammas[i] = gammas[i + 1] - 1
        births[new_rank], gammas[new_rank] = self.shift.new_age, self.shift.new_gamma

    cdef double price_death(self, double age, double new_age) noexcept nogil:
        cdef Ranks ranks = n_older(self, max(age, new_age), min(age, new_age))
        self.first_crossed, self.n_crossed = ranks.old, ranks.new - ranks.old
        self.death_change = 1 if new_age < age else -1
        return crossing(self.gammas + self.first_crossed, self.n_crossed, self.death_change)

    cdef void move_death(self) noexcept nogil:
        """Make the move last priced."""
        cdef double* gammas = self.gammas + self.first_crossed
        cdef double change = self.death_change
        cdef int i
        for i in range(self.n_crossed):
            gammas[i] += change

    cdef double price_lineage(self, double attachment, double death, double step) noexcept nogil:
        """For both ends moved by `step`. The lineage must not be or become a founder."""
        cdef double moved = attachment + step, under = nextafter(attachment, 0), ratio
        cdef Ranks ranks = n_older(self, attachment, moved)
        cdef double gamma = ranks.new - ranks.dead - (death < moved < attachment)
        ratio = gamma * birth_rate(self, moved)
        ratio /= self.gammas[ranks.old] * birth_rate(self, attachment)
        if step > 0:
            ratio *= self.price_death(death, min(death + step, under))
            return ratio * self.price_death(moved, max(death + step, attachment))
        ratio *= self.price_death(max(moved, death), under)
        return ratio * self.price_death(min(moved, death), death + step)

    cdef void move_lineage(self, double attachment, double death, double step) noexcept nogil:
        cdef int old = n_older(self, 0, death).dead, new = n_older(self, 0, death + step).dead
        if new <= old:
            memmove(self.deaths + new + 1, self.deaths + new, (old - new) * sizeof(double))
        else:
            new -= 1
            memmove(self.deaths + old, self.deaths + old + 1, (new - old) * sizeof(double))
        self.deaths[new] = death + step
        self.price_death(death, death + step)
        self.move_death()
        self.price_attachment(attachment, attachment + step)
        self.move_attachment()


cdef inline double birth_rate(Ledger ledger, double age) noexcept nogil:
    return locate(ledger.sky, age).cell.speciation


cdef inline double origin_divisor(Ledger ledger, double age) noexcept nogil:
    if ledger.history.conditioned:
        return birth_rate(ledger, age) * ledger.sky.sampled_chance(age)
    return birth_rate(ledger, age)


cdef inline Ranks n_older(Ledger ledger, double age, double new_age) noexcept nogil:
    """Binary searches without branches, side by side so that they wait for memory together."""
    cdef const double* births = ledger.births
    cdef const double* deaths = ledger.deaths
    cdef Py_ssize_t half, n = ledger.n, old = 0, new = 0, dead = 0
    while n > 1:
        half = n >> 1
        old += half & -<Py_ssize_t> (births[old + half - 1] > age)
        new += half & -<Py_ssize_t> (births[new + half - 1] > new_age)
        dead += half & -<Py_ssize_t> (deaths[dead + half - 1] > new_age)
        n -= half
    return Ranks(
        <int> old + (births[old] > age),
        <int> new + (births[new] > new_age),
        <int> dead + (deaths[dead] > new_age),
    )


cdef inline double crossing(const double* gammas, int n, double change) noexcept nogil:
    """The product of (γ + change) / γ."""
    cdef double ratio = 1, above = 1, below = 1
    cdef int i, whole = n - n % 8 if n >= 24 else 0
    if whole:
        multiply_in_lanes(gammas, whole // 8, change, &ratio)
    for i in range(whole, n):
        above *= gammas[i] + change
        below *= gammas[i]
    return ratio * above / below


cdef wide_void multiply_in_lanes(
    const double* gammas, int n_rows, double change, double* ratio
) noexcept nogil:
    """In blocks short enough not to overflow."""
    cdef double above[8]
    cdef double below[8]
    cdef int lane, _
    while n_rows > 0:
        for lane in range(8):
            above[lane] = below[lane] = 1
        for _ in range(min(n_rows, 48)):
            for lane in range(8):
                above[lane] *= gammas[lane] + change
                below[lane] *= gammas[lane]
            gammas += 8
        for lane in range(8):
            above[lane] /= below[lane]
        for lane in range(4):
            ratio[0] *= above[lane] * above[lane + 4]
        n_rows -= 48


cdef void sort(Ledger ledger, const double* ages, double* ordered, int* owners) noexcept nogil:
    """Oldest first, in linear time: each cell gets as many buckets as it holds ages."""
    cdef int i, c, at, owner, count, n = ledger.n, n_cells = ledger.sky.n_cells
    cdef int* offsets = ledger.cell_offsets
    cdef int* buckets = ledger.buckets
    cdef int* places = ledger.places
    cdef Moment moment
    cdef double part, age
    memset(buckets, 0, (n + n_cells + 2) * sizeof(int))
    for i in range(n):
        places[i] = locate(ledger.sky, ages[i]).cell.index
        offsets[n_cells - places[i]] += 1
    for c in range(n_cells):
        offsets[c + 1] += offsets[c]
    for i in range(n):
        moment = Moment(ages[i], ledger.sky.cells + places[i])
        c = n_cells - 1 - places[i]
        count = offsets[c + 1] - offsets[c]
        part = (moment.cell[1].start - moment.age) / (moment.cell[1].start - moment.cell.start)
        places[i] = offsets[c] + min(<int> (part * count), count - 1)
        buckets[places[i] + 1] += 1
    for i in range(n):
        buckets[i + 1] += buckets[i]
    for i in range(n):
        at = buckets[places[i]]
        ordered[at], owners[at], buckets[places[i]] = ages[i], i, at + 1
    for i in range(1, n):
        age, owner, at = ordered[i], owners[i], i
        while at > 0 and ordered[at - 1] < age:
            ordered[at], owners[at] = ordered[at - 1], owners[at - 1]
            at -= 1
        ordered[at], owners[at] = age, owner
