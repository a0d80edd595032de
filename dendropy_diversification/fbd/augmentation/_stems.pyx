"""Moves that redraw all of a lineage that is older than its first fossil.

Going back from that fossil, handovers to unsampled ancestors are proposed as a Poisson process of
rate λp, and each ancestor's class in proportion to its chance of leaving no sample. Against that
law a stem has the weight exp(−∫(λ + μ − 2λp + gψ)), with g the multiplier of the species of the
moment. With a single class this is the ratio of q's, whatever the handovers.
"""

from libc.math cimport INFINITY, NAN, exp

from dendropy_diversification.fbd.augmentation._history cimport Ghost, Species
from dendropy_diversification.fbd.augmentation._ledger cimport Relay
from dendropy_diversification.fbd.augmentation._skyline cimport (
    DEATH,
    FOSSIL,
    HIDDEN,
    LIFE,
    STEM,
    Moment,
    clock,
    life_clock,
    locate,
    opposite_wait,
    own_clock,
    own_rate,
    when,
)
from dendropy_diversification._native._random cimport accept, exponential, normal, uniform


# Density over proposal density, as factor × exp(exponent), to save logarithms.
cdef struct Weight:
    double factor
    double exponent


cdef int regrow(History history, Finds finds, Ledger ledger, int i) except -1 nogil:
    """Redraw a species' birth, ghosts and attachment. It may join or leave the founders."""
    cdef Species* one = history.species + i
    cdef Moment first = locate(history.sky, finds.oldest(i)), start = first, birth = first
    cdef Moment old, moved
    cdef Species new
    cdef Weight before, after
    if first.age >= history.sky.top:
        return 0
    if uniform(history.rng) < first.cell.scarcity:
        slide(history, ledger, one, first)
    old = locate(history.sky, one.attachment)
    if history.sky.n_classes > 1:
        # The species' own fossilisation rate may be far from its ancestors', so it goes first.
        birth = locate(history.sky, one.birth)
        moved = start = draw_birth(history, first, birth, one.multiplier)
        new = bare(history, one, start.age)
        if start.age < history.sky.top and has_ghosts(history, one, birth, start):
            moved = draw_attachment(
                history, start, stem_wait(history, birth, old) if one.n_ghosts else NAN
            )
            new.attachment = moved.age
            add_ghost(history, &new, start)
    else:
        moved = draw_attachment(history, first, stem_wait(history, first, old))
        new = bare(history, one, moved.age)
    if new.birth <= first.age or (moved.age == history.sky.top and not history.windowed):
        return 0
    if moved.age > start.age:
        fill(history, &new, start, moved)
    before = importance(history, one, first, birth, old)
    after = importance(history, &new, first, start, moved)
    after.factor *= ledger.price_attachment(one.attachment, new.attachment)
    if uniform(history.rng) * before.factor < after.factor * exp(after.exponent - before.exponent):
        ledger.move_attachment()
        keep(history, one, &new)
    return 0


cdef inline double resize(
    History history, Species* one, Species* new, Moment first, double age
) except? -1 nogil:
    """Make `new` the stem cut or extended to `age`, and return the log ratio of their weights."""
    cdef Moment old = locate(history.sky, one.attachment), moved = locate(history.sky, age)
    cdef Ghost ghost
    cdef int k
    new[0] = bare(history, one, age)
    for k in range(one.n_ghosts):
        ghost = history.ghosts[one.first_ghost + k]
        if ghost.handover < age:
            append(history, new, ghost)
    if age > old.age:
        fill(history, new, old, moved)
    return log_weight(history, new, first, moved) - log_weight(history, one, first, old)


cdef int slide(History history, Ledger ledger, Species* one, Moment first) except -1 nogil:
    """A small step, for when the others' ages hold an attachment in an unlikely place."""
    cdef double age = one.attachment + 0.7 * normal(history.rng) / first.cell.rate[LIFE], ratio
    cdef Species new
    if first.age < age < history.sky.top and one.attachment < history.sky.top:
        ratio = exp(resize(history, one, &new, first, age))
        if uniform(history.rng) < ratio * ledger.price_attachment(one.attachment, age):
            ledger.move_attachment()
            keep(history, one, &new)
    return 0


cdef inline double stem_wait(History history, Moment start, Moment old) noexcept nogil:
    return clock(old, STEM) - clock(start, STEM) if old.age < history.sky.top else INFINITY


cdef inline Moment top_of(History history) noexcept nogil:
    return Moment(history.sky.top, history.sky.cells + history.sky.n_cells - 1)


cdef inline Moment draw_attachment(History history, Moment start, double wait) noexcept nogil:
    """The top of the grid stands for joining the founders."""
    cdef Moment old = top_of(history)
    wait = opposite_wait(history.rng, wait, clock(old, STEM) - clock(start, STEM), 1)
    if wait < INFINITY:
        old = when(history.sky, start.cell, STEM, 0, clock(start, STEM) + wait)
        old.age = min(max(old.age, start.age), history.sky.top)
    return old


cdef inline double ghost_chance(Moment birth) noexcept nogil:
    return birth.cell.rate[HIDDEN] / (birth.cell.rate[STEM] + birth.cell.rate[HIDDEN])


cdef inline bint has_ghosts(History history, Species* one, Moment birth, Moment new) noexcept nogil:
    """Whether to propose ghosts before a `new` birth; like a wait, by the opposite quantile."""
    cdef double quantile = uniform(history.rng), chance = ghost_chance(birth)
    if birth.age < history.sky.top and uniform(history.rng) > 0.1:
        quantile = 1 - quantile * chance if one.n_ghosts else quantile * (1 - chance)
    return quantile < ghost_chance(new)


cdef inline double entry_boost(Moment first, double multiplier) noexcept nogil:
    """Roughly the weight of entering the window over that of a birth, per chance of each."""
    return own_rate(first.cell, multiplier) / first.cell.speciation


cdef inline Moment draw_birth(
    History history, Moment first, Moment birth, double multiplier
) noexcept nogil:
    cdef Moment new = top_of(history)
    cdef double start = own_clock(first, multiplier)
    cdef double wait = opposite_wait(
        history.rng,
        own_clock(birth, multiplier) - start if birth.age < new.age else INFINITY,
        own_clock(new, multiplier) - start,
        entry_boost(first, multiplier) if history.windowed else 0,
    )
    if wait < INFINITY:
        new = when(history.sky, first.cell, DEATH, multiplier, start + wait)
        new.age = min(max(new.age, first.age), history.sky.top)
    return new


cdef inline Weight importance(
    History history, Species* one, Moment first, Moment start, Moment old
) noexcept nogil:
    """Of a stem under `regrow`, without the factors that the ledger prices.

    `start` is the birth where there are classes, and otherwise `first`.
    """
    cdef Weight weight = Weight(1, 0)
    if history.sky.n_classes > 1:
        weight.exponent = (
            clock(start, DEATH) - clock(start, LIFE) - clock(first, DEATH) + clock(first, LIFE)
        )
        if start.age < history.sky.top:
            weight.factor = start.cell.rate[STEM] + start.cell.rate[HIDDEN]
            weight.factor /= own_rate(start.cell, one.multiplier)
        else:
            weight.factor /= entry_boost(first, one.multiplier)
    # Without ghosts `start` is `old`, and this leaves one over the chance of attaching there.
    if old.age < history.sky.top:
        weight.factor /= old.cell.rate[STEM]
    weight.exponent += log_weight(history, one, start, old) + clock(old, STEM) - clock(start, STEM)
    return weight


cdef inline int add_ghost(History history, Species* new, Moment handover) except -1 nogil:
    return append(
        history, new, Ghost(handover.age, history.sky.draw_class(handover.cell, history.rng))
    )


cdef inline int append(History history, Species* new, Ghost ghost) except -1 nogil:
    cdef int slot = new.first_ghost + new.n_ghosts
    if slot >= history.capacity:
        history.grow()
    history.ghosts[slot] = ghost
    if new.n_ghosts == 0:
        new.birth = ghost.handover
    new.n_ghosts += 1
    return 0


cdef inline Species bare(History history, Species* one, double attachment) noexcept nogil:
    """A copy without ghosts. Those added to it lie past the pool's end until `keep`."""
    cdef Species new = one[0]
    new.attachment = new.birth = attachment
    new.first_ghost, new.n_ghosts = history.n_ghosts, 0
    return new


cdef inline void keep(History history, Species* one, Species* new) noexcept nogil:
    one.attachment, one.birth = new.attachment, new.birth
    one.first_ghost, one.n_ghosts = new.first_ghost, new.n_ghosts
    history.n_ghosts = new.first_ghost + new.n_ghosts


cdef inline int fill(History history, Species* new, Moment young, Moment old) except -1 nogil:
    cdef double reading = clock(young, HIDDEN) + exponential(history.rng), last = clock(old, HIDDEN)
    cdef double before
    while reading < last:
        before = young.age
        young = when(history.sky, young.cell, HIDDEN, 0, reading)
        young.age = min(max(young.age, before), old.age)
        add_ghost(history, new, young)
        reading += exponential(history.rng)
    return 0


cdef inline double log_weight(
    History history, Species* one, Moment young, Moment old
) noexcept nogil:
    """Of the stem from `young`, within the species' own life, to its attachment `old`."""
    cdef double total = (
        clock(old, HIDDEN) - clock(old, LIFE) - clock(young, HIDDEN) + clock(young, LIFE)
    )
    cdef double multiplier = one.multiplier, before = clock(young, FOSSIL), after
    cdef Ghost* ghost
    cdef int k
    if history.sky.n_classes > 1:
        for k in range(one.n_ghosts):
            ghost = history.ghosts + one.first_ghost + k
            after = clock(locate(history.sky, ghost.handover), FOSSIL)
            total -= multiplier * (after - before)
            multiplier, before = history.sky.multiplier[ghost.kind], after
    return total - multiplier * (clock(old, FOSSIL) - before)


cdef int swap_attachments(History history, Finds finds, int i, int j) except -1 nogil:
    """This leaves the ledger as it is, and changes who is the founder or who bridges a gap."""
    cdef Species* one = history.species + i
    cdef Species* other = history.species + j
    cdef Species new_one, new_other
    cdef int used = history.n_ghosts
    cdef double first = finds.oldest(i), other_first, log_ratio
    if first >= other.attachment:
        return 0
    other_first = finds.oldest(j)
    if other_first >= one.attachment:
        return 0
    log_ratio = resize(history, one, &new_one, locate(history.sky, first), other.attachment)
    history.n_ghosts += new_one.n_ghosts
    log_ratio += resize(
        history, other, &new_other, locate(history.sky, other_first), one.attachment
    )
    history.n_ghosts = used
    if accept(history.rng, log_ratio):
        keep(history, one, &new_one)
        keep(history, other, &new_other)
    return 0


cdef int shift_relay(History history, Finds finds, Ledger ledger, int rank) except -1 nogil:
    """Move a death along with the one attachment that depends on it.

    In a gap of the record each holds the other in place, so that alone they would only creep.
    """
    cdef Relay relay = ledger.relay(rank)
    cdef Species* giver = history.species + relay.giver
    cdef Species* taker = history.species + relay.taker
    cdef Species new
    cdef Moment first, old, moved
    cdef double least, most, step, ratio, log_ratio
    if relay.giver < 0:
        return 0
    first = locate(history.sky, finds.oldest(relay.taker))
    least = max(relay.least, first.age - taker.attachment)
    most = min(relay.most, finds.youngest(relay.giver) - giver.death)
    step = least + (most - least) * uniform(history.rng)
    old, moved = locate(history.sky, giver.death), locate(history.sky, giver.death + step)
    ratio = moved.cell.rate[DEATH] / old.cell.rate[DEATH]
    log_ratio = life_clock(moved, giver.multiplier) - life_clock(old, giver.multiplier)
    log_ratio += resize(history, taker, &new, first, taker.attachment + step)
    ratio *= locate(history.sky, new.attachment).cell.speciation
    ratio /= locate(history.sky, taker.attachment).cell.speciation
    if uniform(history.rng) < ratio * exp(log_ratio):
        ledger.move_relay(rank, step)
        giver.death = moved.age
        keep(history, taker, &new)
    return 0


cdef int refill(History history, Finds finds, int i) except -1 nogil:
    """Redraw the ghosts that no fossil depends on. With a single class it is always accepted.

    `regrow` seldom renews a stem that bridges a gap, as it must then hit the far side.
    """
    cdef Species* one = history.species + i
    cdef Species new = bare(history, one, one.attachment)
    cdef Moment young = locate(history.sky, finds.reach(i))
    cdef Moment old = locate(history.sky, one.attachment)
    if young.age >= old.age:
        return 0
    if young.age == one.birth:
        add_ghost(history, &new, young)
    fill(history, &new, young, old)
    if history.sky.n_classes == 1 or accept(
        history.rng, log_weight(history, &new, young, old) - log_weight(history, one, young, old)
    ):
        keep(history, one, &new)
    return 0
