"""Moves of a sampled species' own birth and death."""

from libc.math cimport exp, log, sqrt

from dendropy_diversification.fbd._history cimport (
    NOBODY,
    Species,
    ghost_birth,
    oldest_child,
    youngest_child,
)
from dendropy_diversification.fbd._skyline cimport (
    FOSSIL,
    LIFE,
    Moment,
    clock,
    exponential_below,
    life_clock,
    life_rate,
    locate,
    when,
)
from dendropy_diversification.inference._random cimport accept, exponential, normal, uniform


cdef inline double death_weight(History history, Moment death, double multiplier) noexcept nogil:
    if death.age == history.sky.end:
        return history.unseen_alive
    return death.cell.extinction / life_rate(death.cell, multiplier)


cdef void redraw_death(History history, Finds finds, int i) noexcept nogil:
    """Wait from the last fossil or child on the species' own clock, perhaps past the window."""
    cdef Species* one = history.species + i
    cdef Moment last, death
    cdef double reading
    if one.extant:
        return
    last = locate(history.sky, min(finds.youngest(i), youngest_child(history, one)))
    reading = life_clock(last, one.multiplier)
    if history.unseen_alive > 0:
        reading -= exponential(history.rng)
    else:
        reading -= exponential_below(history.rng, reading)
    if reading > 0:
        death = when(history.sky, last.cell, LIFE, one.multiplier, reading)
        if not history.sky.end < death.age < last.age:
            return
    else:
        death = Moment(history.sky.end, history.sky.cells)
    if uniform(history.rng) * death_weight(
        history, locate(history.sky, one.death), one.multiplier
    ) < death_weight(history, death, one.multiplier):
        one.death = death.age


cdef double log_life(History history, Finds finds, int i, Species* one) noexcept nogil:
    """The factors of the density that hold a species' birth, death or multiplier."""
    cdef Moment birth = locate(history.sky, one.birth), death = locate(history.sky, one.death)
    cdef double total = life_clock(death, one.multiplier) - life_clock(birth, one.multiplier)
    cdef double factor = birth.cell.speciation * death.cell.extinction
    cdef Py_ssize_t kind
    if one.n_ghosts:
        kind = history.ghosts[one.first_ghost].kind
        factor *= history.sky.steps[birth.cell.index].mean[kind]
        total += life_clock(birth, history.sky.multiplier[kind])
    return total + log(factor) + finds.log_weight(i, one.birth, one.death, one.multiplier)


cdef bint move_birth(History history, Species* new, double birth) noexcept nogil:
    cdef Species* parent
    new.birth = birth
    if new.n_ghosts:
        return birth < ghost_birth(history, new, 0)
    if new.parent == NOBODY:
        return False
    new.attachment = birth
    parent = history.species + new.parent
    return max(oldest_child(history, new), parent.death) < birth < parent.attachment


cdef inline double fossil_mass(History history, Species* one) noexcept nogil:
    return clock(locate(history.sky, one.birth), FOSSIL) - clock(
        locate(history.sky, one.death), FOSSIL
    )


cdef void stretch_life(History history, Finds finds, int i, double variation) noexcept nogil:
    """Move one end of a life with the fossils' ages integrated out.

    Many fossils in one bin would let the other moves only creep. The multiplier follows, so that
    about as many fossils are expected as before.
    """
    cdef Species* one = history.species + i
    cdef Species new = one[0]
    cdef double change = normal(history.rng) * (
        0.7 if uniform(history.rng) < 0.5 else 1.5 / sqrt(finds.n_loose[i])
    )
    cdef double length = (one.birth - one.death) * exp(change), log_ratio = change, pinned, centre
    if uniform(history.rng) < 0.5:
        if not move_birth(history, &new, one.death + length):
            return
    else:
        new.death = one.birth - length
        if not history.sky.end < min(one.death, new.death):
            return
        if new.death >= youngest_child(history, one):
            return
    if variation > 0:
        pinned = finds.n_loose[i] * variation**2
        new.log_multiplier += (
            pinned / (1 + pinned) * log(fossil_mass(history, one) / fossil_mass(history, &new))
        )
        new.multiplier = exp(new.log_multiplier)
        centre = -variation**2 / 2
        log_ratio += (
            (one.log_multiplier - centre) ** 2 - (new.log_multiplier - centre) ** 2
        ) / (2 * variation**2)
    log_ratio += log_life(history, finds, i, &new) - log_life(history, finds, i, one)
    if accept(history.rng, log_ratio):
        one[0] = new
        if one.n_ghosts:
            history.ghosts[one.first_ghost].handover = one.birth
