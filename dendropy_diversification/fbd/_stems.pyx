"""Moves that redraw all of a lineage that is older than its first fossil.

Going back from that fossil, handovers to unsampled ancestors are proposed as a Poisson process of
rate λp, and each ancestor's class in proportion to its chance of leaving no sample. Against that
law a stem has the weight exp(−∫(λ + μ − 2λp + gψ)), with g the multiplier of the species of the
moment. With a single class this is the ratio of q's, whatever the handovers.
"""

from libc.math cimport exp, log

from dendropy_diversification.fbd._history cimport (
    NOBODY,
    Ghost,
    Species,
    oldest_child,
)
from dendropy_diversification.fbd._skyline cimport (
    FOSSIL,
    HIDDEN,
    LIFE,
    STEM,
    Moment,
    clock,
    exponential_below,
    life_clock,
    life_rate,
    locate,
    when,
)
from dendropy_diversification.inference._random cimport accept, exponential, uniform


cdef int regrow(History history, Finds finds, int i) except -1 nogil:
    """Redraw a species' birth, ghosts and attachment, keeping its parent and children."""
    cdef Species* one = history.species + i
    cdef Moment first = locate(history.sky, finds.oldest(i))
    cdef double low = max(first.age, oldest_child(history, one)), high = history.sky.top
    if one.parent != NOBODY:
        low = max(low, history.species[one.parent].death)
        high = history.species[one.parent].attachment
        if history.sky.n_classes > 1 and (low == first.age or one.multiplier > 1):
            return regrow_from_birth(history, one, first, low, high)
    elif history.windowed:
        return regrow_founder(history, one, first)
    return regrow_from_attachment(history, one, first, low, high)


cdef inline int add_ghost(History history, Species* new, Moment handover) except -1 nogil:
    cdef int slot = new.first_ghost + new.n_ghosts
    if slot >= history.capacity:
        history.grow()
    history.ghosts[slot] = Ghost(handover.age, history.sky.draw_class(handover.cell, history.rng))
    if new.n_ghosts == 0:
        new.birth = handover.age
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


cdef inline Moment draw_attachment(History history, Moment low, Moment high) noexcept nogil:
    cdef double start = clock(low, STEM)
    return when(
        history.sky,
        low.cell,
        STEM,
        0,
        start + exponential_below(history.rng, clock(high, STEM) - start),
    )


cdef inline double attachment_factor(History history, Species* one, Moment old) noexcept nogil:
    """The density's factor at an attachment, over the rate at which it is proposed."""
    if one.parent != NOBODY:
        return old.cell.speciation / old.cell.rate[STEM]
    if history.conditioned:
        return 1 / (history.sky.sampled_chance(old.age) * old.cell.rate[STEM])
    return 1 / old.cell.rate[STEM]


cdef inline bint accept_times(History history, double factor, double log_ratio) noexcept nogil:
    return uniform(history.rng) < factor * exp(log_ratio)


cdef int regrow_from_attachment(
    History history, Species* one, Moment first, double low, double high
) except -1 nogil:
    cdef Moment old = locate(history.sky, one.attachment)
    cdef Moment moved = draw_attachment(
        history, locate(history.sky, low), locate(history.sky, high)
    )
    cdef Species new = bare(history, one, moved.age)
    if not low < moved.age < high:
        return 0
    fill(history, &new, first, moved)
    if accept_times(
        history,
        attachment_factor(history, one, moved) / attachment_factor(history, one, old),
        log_weight(history, &new, first, moved)
        + clock(moved, STEM)
        - log_weight(history, one, first, old)
        - clock(old, STEM),
    ):
        keep(history, one, &new)
    return 0


cdef int regrow_founder(History history, Species* one, Moment first) except -1 nogil:
    cdef Moment top = locate(history.sky, history.sky.top)
    cdef Species new = bare(history, one, top.age)
    fill(history, &new, first, top)
    if accept(
        history.rng, log_weight(history, &new, first, top) - log_weight(history, one, first, top)
    ):
        keep(history, one, &new)
    return 0


cdef inline double ghost_odds(Moment birth, Moment low, Moment high) noexcept nogil:
    """Roughly the weight of having ghosts, where attaching at the birth has 1."""
    cdef double start = clock(birth, STEM), reach = 1
    if birth.age < low.age:
        reach = exp(start - clock(low, STEM))
    reach -= exp(start - clock(high, STEM))
    return reach * birth.cell.rate[HIDDEN] / birth.cell.rate[STEM]


cdef inline double importance(
    History history, Species* one, Moment birth, double choices
) noexcept nogil:
    """The density over the proposal of `regrow_from_birth`, up to a constant."""
    cdef double weight = choices / life_rate(birth.cell, one.multiplier)
    cdef Moment old
    if one.n_ghosts == 0:
        return weight * birth.cell.speciation
    old = locate(history.sky, one.attachment)
    weight *= birth.cell.rate[STEM] * attachment_factor(history, one, old)
    return weight * exp(log_weight(history, one, birth, old) + clock(old, STEM) - clock(birth, STEM))


cdef int regrow_from_birth(
    History history, Species* one, Moment first, double low_age, double high_age
) except -1 nogil:
    """Draw the birth first, at the species' own rate, which may be far from its ancestors'."""
    cdef Moment low = locate(history.sky, low_age), high = locate(history.sky, high_age), moved
    cdef double start = life_clock(first, one.multiplier)
    cdef double wait = exponential_below(history.rng, life_clock(high, one.multiplier) - start)
    cdef Moment birth = when(history.sky, first.cell, LIFE, one.multiplier, start + wait)
    cdef Moment old_birth = locate(history.sky, one.birth)
    cdef Species new = bare(history, one, birth.age)
    cdef double odds, choices, old_choices
    if not first.age < birth.age < high_age:
        return 0
    odds = ghost_odds(birth, low, high)
    choices = odds + (birth.age > low_age)
    if uniform(history.rng) * choices < odds:
        moved = draw_attachment(history, low if birth.age < low_age else birth, high)
        if not birth.age < moved.age < high_age:
            return 0
        new.attachment = moved.age
        add_ghost(history, &new, birth)
        fill(history, &new, birth, moved)
    if new.attachment <= low_age:
        return 0
    old_choices = ghost_odds(old_birth, low, high) + (one.birth > low_age)
    if uniform(history.rng) * importance(history, one, old_birth, old_choices) < importance(
        history, &new, birth, choices
    ):
        keep(history, one, &new)
    return 0


cdef int swap_founder(History history, Finds finds) except -1 nogil:
    """Exchange the origin with another early attachment, which leaves the product of γ as it is.

    The species must be sorted. The parents are integrated out, and are to be drawn next.
    """
    cdef int rank = 1 + <int> (2 * exponential(history.rng)), side
    cdef int pair[2]
    cdef Species new[2]
    cdef Species* one
    cdef Moment first, old, moved
    cdef int used = history.n_ghosts
    cdef double log_ratio = 0
    if rank >= history.n:
        return 0
    pair[0], pair[1] = history.order[0], history.order[rank]
    for side in range(2):
        one = history.species + pair[side]
        first = locate(history.sky, finds.oldest(pair[side]))
        old = locate(history.sky, one.attachment)
        moved = locate(history.sky, history.species[pair[1 - side]].attachment)
        if moved.age <= first.age:
            history.n_ghosts = used
            return 0
        new[side] = bare(history, one, moved.age)
        fill(history, new + side, first, moved)
        history.n_ghosts += new[side].n_ghosts
        log_ratio += log_weight(history, new + side, first, moved)
        log_ratio -= log_weight(history, one, first, old)
    history.n_ghosts = used
    if accept(history.rng, log_ratio):
        for side in range(2):
            keep(history, history.species + pair[side], new + side)
        history.order[0], history.order[rank] = pair[1], pair[0]
    return 0


cdef int join_or_leave_founders(History history, Finds finds, int i, double kappa) except -1 nogil:
    """Turn a founder into the child of another founder, or such a child into a founder."""
    cdef Species* one = history.species + i
    cdef bint leaving = one.parent == NOBODY
    cdef int parent = one.parent, slot, n_others = history.n_founders - leaving
    cdef Moment first, low, inside, top
    cdef Species new
    cdef double log_ratio
    if n_others == 0 or not (leaving or history.species[parent].parent == NOBODY):
        return 0
    if leaving:
        slot = <int> (uniform(history.rng) * n_others)
        parent = history.founders[slot + (slot >= one.founder_slot)]
    first, top = locate(history.sky, finds.oldest(i)), locate(history.sky, history.sky.top)
    low = locate(
        history.sky, max(first.age, oldest_child(history, one), history.species[parent].death)
    )
    inside = draw_attachment(history, low, top) if leaving else locate(history.sky, one.attachment)
    if not low.age < inside.age < top.age:
        return 0
    new = bare(history, one, inside.age if leaving else top.age)
    fill(history, &new, first, inside if leaving else top)
    log_ratio = (
        log_weight(history, &new if leaving else one, first, inside)
        - log_weight(history, one if leaving else &new, first, top)
        + clock(inside, STEM)
        - clock(low, STEM)
        + log(
            (1 - exp(clock(low, STEM) - clock(top, STEM)))
            * n_others
            * inside.cell.speciation
            / (inside.cell.rate[STEM] * kappa)
        )
    )
    if accept(history.rng, log_ratio if leaving else -log_ratio):
        keep(history, one, &new)
        history.orphan(i)
        history.adopt(i, parent if leaving else NOBODY)
    return 0
