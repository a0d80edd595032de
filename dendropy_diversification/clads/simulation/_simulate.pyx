"""Forward simulation of the process from the crown, one event at a time."""

from libc.math cimport INFINITY, exp, nextafter
from libc.stdlib cimport free
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from dendropy_diversification.clads.histories._lineages cimport (
    EXTINCT,
    SPLIT,
    UNSAMPLED,
    Buffer,
    Lineage,
    add_lineage,
    export_lineages,
    reserve,
)
from dendropy_diversification._native._memory cimport grown
from dendropy_diversification._native._random cimport bit_generator_of, exponential, uniform
from dendropy_diversification.clads.process._clock cimport Clock
from dendropy_diversification.clads.process._inheritance cimport Process, draw_daughter
from dendropy_diversification.clads.simulation._sampling cimport Sampling

# The time of a living lineage's next event.
cdef struct Event:
    double time
    Py_ssize_t lineage

cdef struct Heap:
    Event* at
    Py_ssize_t size
    Py_ssize_t capacity


cdef class Simulator:
    """Runs the process. Times count from the crown here, and `branch` is the crown side, 0 or 1.

    The living lineages wait in a heap by the time of their next event.

    Under a `clock`, times are warped and its background is death alone. A lineage that this will
    kill is marked as `observed`.
    """

    cdef Buffer tree, chosen
    cdef Heap heap
    cdef Process process
    cdef Clock clock
    cdef double log_lambda0
    cdef Py_ssize_t[2] n_alive
    cdef double now  # the time of the last event
    cdef readonly long long n_simulated
    cdef object generator
    cdef bitgen_t* rng

    def __init__(self, double log_lambda0, Process process, generator, Clock clock=None):
        self.log_lambda0, self.process, self.clock = log_lambda0, process, clock
        self.generator, self.rng = generator, bit_generator_of(generator)

    def __dealloc__(self):
        free(self.tree.at)
        free(self.heap.at)
        free(self.chosen.at)

    cdef int start(self) except -1 nogil:
        cdef int side
        self.tree.size = self.heap.size = 0
        self.now = 0
        add_lineage(&self.tree, -1, 0, False, 0).x = self.log_lambda0
        self.tree.at[0].rate = exp(self.log_lambda0)
        for side in range(2):
            self.n_alive[side] = 0
            self.give_birth(0, side)
        return 0

    cdef int give_birth(self, Py_ssize_t parent, int side) except -1 nogil:
        cdef Lineage* lineage = add_lineage(&self.tree, parent, side, False, self.now)
        lineage.x = draw_daughter(&self.process, self.tree.at[parent].x, self.rng)
        lineage.rate, lineage.fate = exp(lineage.x), UNSAMPLED
        self.n_alive[side] += 1
        return self.schedule(self.tree.size - 1)

    cdef int schedule(self, Py_ssize_t index) except -1 nogil:
        """Draw the time of a living lineage's next event, and put it in the heap."""
        cdef Lineage* lineage = self.tree.at + index
        cdef Py_ssize_t place = self.heap.size
        lineage.end = self.now + exponential(self.rng) / ((1 + self.process.epsilon) * lineage.rate)
        if self.clock is not None and self.clock.has_background:
            self.expose(lineage)
        self.heap.size += 1
        self.heap.at = <Event*> grown(self.heap.at, &self.heap.capacity, place + 1, sizeof(Event))
        lift(self.heap.at, place, Event(lineage.end, index))
        return 0

    cdef void expose(self, Lineage* lineage) noexcept nogil:
        """Let the background kill a lineage before its own next event."""
        cdef double crown_age = self.clock.age[self.clock.n_pieces]
        cdef double hazard = self.clock.hazard_at(crown_age - self.now) - exponential(self.rng)
        cdef double dying, death = INFINITY
        if hazard > 0:
            death = max(crown_age - self.clock.reach_hazard(hazard, &dying), self.now)
        lineage.observed, lineage.end = death < lineage.end, min(death, lineage.end)

    cdef int next_event(self) except -1 nogil:
        cdef Py_ssize_t index = self.heap.at[0].lineage
        cdef int side = self.tree.at[index].branch
        self.now = self.heap.at[0].time
        drop_first(&self.heap)
        self.n_alive[side] -= 1
        if self.tree.at[index].observed or (
            (1 + self.process.epsilon) * uniform(self.rng) < self.process.epsilon
        ):
            self.tree.at[index].fate = EXTINCT
        else:
            self.tree.at[index].fate = SPLIT
            self.give_birth(index, side)
            self.give_birth(index, side)
        return 0

    cdef inline bint crown_lives(self) noexcept nogil:
        return self.n_alive[0] > 0 and self.n_alive[1] > 0

    def run_to_age(self, double age, Py_ssize_t most_lineages, bint needs_living=True):
        """One run. Return its lineages, or False past the cap.

        If it `needs_living` lineages on both sides of the crown, return None once one has none.
        """
        with nogil:
            self.start()
            while self.heap.size and self.heap.at[0].time < age:
                if needs_living and not self.crown_lives():
                    break
                if self.tree.size > most_lineages:
                    with gil:
                        return False
                self.next_event()
        if needs_living and not self.crown_lives():
            return None
        return export_lineages(self.tree.at, self.tree.size)

    def run_past_size(
        self, Sampling sampling, Py_ssize_t most_alive, Py_ssize_t most_lineages,
        double weight_so_far,
    ):
        """One run, until a crown lineage dies or more than `most_alive` live.

        Each moment weighs the chance that `sampling` then would give its tips, spanning the
        crown. Together with earlier runs of total `weight_so_far`, one moment is held in
        proportion to its weight. Return this run's weight and the held moment if it is in this
        run, else infinity. A run is cut short at `most_lineages`.
        """
        cdef double total = 0, moment = INFINITY
        cdef double weight, lasting
        with nogil:
            self.start()
            while (
                self.crown_lives() and self.heap.size <= most_alive
                and self.tree.size <= most_lineages
            ):
                lasting = self.heap.at[0].time - self.now
                if self.heap.size >= sampling.n_tips and lasting < INFINITY:
                    weight = lasting * sampling.chance(self.n_alive)
                    total += weight
                    if (weight_so_far + total) * uniform(self.rng) < weight:
                        # Exploding rates leave no room between events, and rounding must not
                        # put the moment on the wrong side of either.
                        moment = self.now + lasting * uniform(self.rng)
                        moment = max(moment, nextafter(self.now, INFINITY))
                        moment = min(moment, self.heap.at[0].time)
                self.next_event()
            self.n_simulated += self.tree.size
            if moment < INFINITY:
                copy_lineages(&self.chosen, &self.tree)
        return total, moment

    def held_lineages(self):
        """The whole run in which `run_past_size` last held a moment."""
        return export_lineages(self.chosen.at, self.chosen.size)


cdef inline void lift(Event* events, Py_ssize_t place, Event event) noexcept nogil:
    """Put `event` in a heap's free `place`, or as far above it as it belongs."""
    while place and events[(place - 1) >> 1].time > event.time:
        events[place] = events[(place - 1) >> 1]
        place = (place - 1) >> 1
    events[place] = event


cdef inline void drop_first(Heap* heap) noexcept nogil:
    """The gap sinks to the bottom, without a branch to mispredict, and takes the last event."""
    cdef Event* events = heap.at
    cdef Py_ssize_t place = 0, child = 1, last = heap.size - 1
    while child < last:
        child += (child + 1 < last) & (events[child + 1].time < events[child].time)
        events[place] = events[child]
        place, child = child, 2 * child + 1
    lift(events, place, events[last])
    heap.size = last


cdef int copy_lineages(Buffer* copy, const Buffer* original) except -1 nogil:
    copy.size = 0
    reserve(copy, original.size)
    memcpy(copy.at, original.at, original.size * sizeof(Lineage))
    copy.size = original.size
    return 0
