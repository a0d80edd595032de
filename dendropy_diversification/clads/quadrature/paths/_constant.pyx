"""Paths when every lineage has the same rate."""

from numpy.random cimport bitgen_t

from dendropy_diversification._native._random cimport exponential, uniform
from dendropy_diversification.clads.histories._doomed cimport give_up, is_capped
from dendropy_diversification.clads.histories._lineages cimport MOST_HIDDEN
from dendropy_diversification.clads.histories._paths cimport Paths, Trail, add_to_path, start_path
from dendropy_diversification.clads.quadrature.messages._birth_death cimport BirthDeath


cdef class ConstantPaths(Paths):
    """Hidden splits are a Poisson process of rate 2 lambda E along each branch."""

    cdef BirthDeath model

    def __init__(self, BirthDeath model):
        self.model = self.unsampled = model
        self.process = &model.process

    cdef int draw(self, Trail trail, bitgen_t* rng) except -1 nogil:
        cdef double x = self.model.x, rate = self.model.rate
        cdef double start, bottom, age, ceiling
        cdef int branch
        trail.root_x = x
        if rate * self.model.age[0] > MOST_HIDDEN:
            give_up(trail.doomed)
        for branch in range(1, self.model.age.shape[0]):
            bottom, ceiling = self.model.age[branch], self.model.ceiling(branch)
            start = age = self.model.age[self.model.parent[branch]]
            start_path(trail, branch, rate)
            while not is_capped(trail.doomed):
                age -= exponential(rng) / (2 * rate * ceiling)
                if not age > bottom:
                    add_to_path(trail, branch, x, rate, start, bottom, True)
                    break
                if ceiling * uniform(rng) < self.model.of_daughter(branch, rate, age):
                    add_to_path(trail, branch, x, rate, start, age, False)
                    start = age
        return 0
