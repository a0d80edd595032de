"""The chance p that a species leaves no sample, on a grid of cells.

With classes k of fossilisation rate, p_k' = μ − (λ + μ + ψ g_k − λp) p_k, where p is the mean over
classes. Each cell takes p at its own average over the cell, which makes the rest linear. That is
stable for any width, exact at equilibrium and otherwise of second order.
"""

import numpy as np

cimport cython
from libc.math cimport exp, fabs, sqrt

from dendropy_diversification.inference._random cimport uniform

# The trapezoid rule for a standard normal; the integrands are smooth, so it converges fast.
CLASS_SCORES = 0.9 * (np.arange(MAX_CLASSES) - (MAX_CLASSES - 1) / 2)


@cython.final
cdef class Skyline:
    """A grid with `nodes`, ascending ages that include the `bounds` of the rate intervals."""

    def __init__(self, nodes, bounds, double rho, bint classes):
        cdef int c, k
        self.memory = []
        self.n_cells = len(nodes) - 1
        self.n_intervals = len(bounds) - 1
        self.n_classes = MAX_CLASSES if classes else 1
        self.end, self.top, self.rho = nodes[0], nodes[self.n_cells], rho
        self.cells = <Cell*> allocate(self.memory, len(nodes) * sizeof(Cell))
        self.steps = <Step*> allocate(self.memory, len(nodes) * sizeof(Step))
        self.bounds = <double*> allocate(self.memory, len(bounds) * sizeof(double))
        self.fossil_total = <double*> allocate(self.memory, len(bounds) * sizeof(double))
        self.rates = <double*> allocate(self.memory, 3 * self.n_intervals * sizeof(double))
        for c, age in enumerate(bounds):
            self.bounds[c] = age
        for c, interval in enumerate(np.searchsorted(bounds, nodes, side="right") - 1):
            self.cells[c].start, self.cells[c].interval, self.cells[c].index = nodes[c], interval, c

        scores = CLASS_SCORES if classes else np.zeros(1)
        shares = np.exp(-0.5 * scores**2)
        for k in range(self.n_classes):
            self.score[k], self.share[k] = scores[k], shares[k] / shares.sum()

        self.n_guides = 16 * self.n_cells
        self.guide_scale = self.n_guides / (self.top - self.end)
        self.guide = <int*> allocate(self.memory, (self.n_guides + 2) * sizeof(int))
        ages = self.end + (np.arange(self.n_guides + 2) - 1e-6) / self.guide_scale
        for k, c in enumerate(np.clip(np.searchsorted(nodes, ages) - 1, 0, self.n_cells - 1)):
            self.guide[k] = c

    def unsampled(self, const double[::1] log_rates, double variation):
        """p at each node, for log rates in the kernels' order."""
        self.solve(&log_rates[0], variation)
        return np.array([self.steps[c].young_unsampled for c in range(self.n_cells + 1)])

    cdef void solve(self, const double* log_rates, double variation) noexcept nogil:
        cdef int c, k, j, n = self.n_intervals
        cdef double width
        for j in range(3 * n):
            self.rates[j] = exp(log_rates[j])
        for k in range(self.n_classes):
            self.multiplier[k] = exp(variation * (self.score[k] - variation / 2))
            self.steps[0].young[k] = 1 - self.rho
        self.steps[0].young_unsampled = 1 - self.rho
        for c in range(self.n_cells):
            j = self.cells[c].interval
            width = self.cells[c + 1].start - self.cells[c].start
            # Constant counts let the compiler unroll and vectorise.
            if self.n_classes == 1:
                cross_cell(self, self.steps + c, 1, self.rates + j, width)
            else:
                cross_cell(self, self.steps + c, MAX_CLASSES, self.rates + j, width)

    cdef void wind_clocks(self) noexcept nogil:
        """Tabulate the integrals of the rates last solved for."""
        cdef int c, k, j, n = self.n_intervals
        cdef double birth, death, fossil, ghostly, equilibrium
        cdef Cell* cell
        cdef Step* step
        for c in range(self.n_cells):
            cell, step = self.cells + c, self.steps + c
            j = cell.interval
            birth, death, fossil = self.rates[j], self.rates[n + j], self.rates[2 * n + j]
            ghostly = 0
            for k in range(self.n_classes):
                ghostly += self.share[k] * step.mean[k] * self.multiplier[k]
            ghostly *= fossil / step.unsampled
            equilibrium = sqrt((birth - death - ghostly) ** 2 + 4 * birth * ghostly)
            cell.speciation, cell.extinction = birth, death
            cell.rate[FOSSIL] = fossil
            cell.rate[HIDDEN] = birth * step.unsampled
            cell.rate[LIFE] = death + birth * (1 - step.unsampled)
            cell.rate[STEM] = max(cell.rate[LIFE] - cell.rate[HIDDEN] + ghostly, equilibrium / 4)
            for k in range(4):
                cell[1].total[k] = cell.total[k] + cell.rate[k] * (cell[1].start - cell.start)
        for j in range(n):
            self.fossil_total[j + 1] = self.fossil_total[j] + self.rates[2 * n + j] * (
                self.bounds[j + 1] - self.bounds[j]
            )

    cdef double sampled_chance(self, double age) noexcept nogil:
        """1 − p, interpolated between the nodes."""
        cdef Cell* cell = locate(self, age).cell
        cdef Step* step = self.steps + cell.index
        cdef double part = (age - cell.start) / (cell[1].start - cell.start)
        return 1 - (1 - part) * step.young_unsampled - part * step[1].young_unsampled

    cdef int draw_class(self, Cell* cell, bitgen_t* rng) noexcept nogil:
        """The class of a species that is alive in the cell and leaves no sample."""
        cdef Step* step = self.steps + cell.index
        cdef double left
        cdef int k
        if self.n_classes == 1:
            return 0
        left = uniform(rng) * step.unsampled
        for k in range(MAX_CLASSES - 1):
            left -= self.share[k] * step.mean[k]
            if left < 0:
                return k
        return MAX_CLASSES - 1


cdef inline void cross_cell(
    Skyline sky, Step* step, int n_classes, const double* rates, double width
) noexcept nogil:
    """Find the cell's average p by Newton's method, and p at its old end."""
    cdef double births = rates[0] * width, deaths = rates[sky.n_intervals] * width
    cdef double fossils = rates[2 * sky.n_intervals] * width
    cdef double guess = step.young_unsampled, change = 0, mean, slope, z
    cdef double p0, p1, p2, d0, d1, d2, decay, first, second, first_slope
    cdef double multiplier[MAX_CLASSES]
    cdef int k, _
    for k in range(n_classes):
        multiplier[k] = sky.multiplier[k]
    for _ in range(60):
        for k in range(n_classes):
            # exp(z) = 1 + z p1 and p1 = 1 + z p2 as series: no cancellation at small z.
            z = births * (1 - guess) + deaths + fossils * multiplier[k]
            p2 = (1 / 2.0 + z * (1 / 6.0)) + z * z * (
                (1 / 24.0 + z * (1 / 120.0)) + z * z * (1 / 720.0 + z * (1 / 5040.0))
            )
            d2 = (1 / 6.0 + z * (1 / 12.0)) + z * z * (
                1 / 40.0 + z * (1 / 180.0) + z * z * (1 / 1008.0)
            )
            p1, d1 = 1 + z * p2, p2 + z * d2
            p0, d0 = 1 + z * p1, p1 + z * d1
            decay = 1 / p0
            first, second = p1 * decay, (p1 - p2) * decay
            first_slope = (d1 - first * d0) * decay
            step.decay[k], step.first[k], step.second[k] = decay, first, second
            step.mean[k] = step.young[k] * first + deaths * second
            step.mean_slope[k] = (
                step.young[k] * first_slope + deaths * (d1 - d2 - second * d0) * decay
            )
            step.old_slope[k] = deaths * first_slope - step.young[k] * d0 * decay * decay
        mean = slope = 0
        for k in range(n_classes):
            mean += sky.share[k] * step.mean[k]
            slope -= sky.share[k] * step.mean_slope[k]
        slope *= births
        if slope >= 1:
            # The map is convex, so from 0 the iteration rises to the root that is a probability.
            guess = 0
            continue
        step.damping = 1 / (1 - slope)
        change = (mean - guess) * step.damping
        guess = max(guess + change, 0.0)
        if fabs(change) * births < 1e-4:
            break
    step.unsampled = min(guess, 1.0)
    change *= births
    mean = 0
    for k in range(n_classes):
        step.mean[k] -= change * step.mean_slope[k]
        step[1].young[k] = (
            step.young[k] * step.decay[k] + deaths * step.first[k] - change * step.old_slope[k]
        )
        mean += sky.share[k] * step[1].young[k]
    step[1].young_unsampled = min(mean, 1.0)
