"""The chance p that a species leaves no sample, on a grid of cells.

With classes k of fossilisation rate, p_k' = μ − (λ + μ + ψ g_k − λp) p_k, where p is the mean over
classes. Each cell takes p at its own average over the cell, which makes the rest linear. That is
stable for any width, exact at equilibrium and otherwise of second order. One class has a closed
form, which a tree needs: its cells may each span many lifetimes.
"""

import numpy as np

cimport cython
from libc.math cimport exp, expm1, fabs, log, log1p, sqrt

from dendropy_diversification._native._random cimport uniform
from dendropy_diversification.fbd._common cimport allocate

# The trapezoid rule for a standard normal; the integrands are smooth, so it converges fast.
# It reaches farther up than down because in a sparse record the finds come from the upper tail.
CLASS_SCORES = 0.7 * np.arange(MAX_CLASSES) - 3
CLASS_SHARES = 0.7 * np.exp(-0.5 * CLASS_SCORES**2) / np.sqrt(2 * np.pi)
CLASS_SHARES[0] += 1 - CLASS_SHARES.sum()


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

        scores, shares = (CLASS_SCORES, CLASS_SHARES) if classes else ([0], [1])
        for k in range(self.n_classes):
            self.score[k], self.share[k] = scores[k], shares[k]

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
        cdef int k, j, n = self.n_intervals
        for j in range(3 * n):
            self.rates[j] = exp(log_rates[j])
        for k in range(self.n_classes):
            self.multiplier[k] = exp(variation * (self.score[k] - variation / 2))
            self.steps[0].young[k] = 1 - self.rho
        self.steps[0].young_unsampled = 1 - self.rho
        cross_cells(self)

    cdef void wind_clocks(self) noexcept nogil:
        """Tabulate the integrals of the rates last solved for."""
        cdef int c, k, j, n = self.n_intervals
        cdef Cell* cell
        for c in range(self.n_cells):
            cell = self.cells + c
            j = cell.interval
            cell.speciation, cell.rate[DEATH] = self.rates[j], self.rates[n + j]
            cell.rate[FOSSIL] = self.rates[2 * n + j]
            cell.rate[HIDDEN] = cell.speciation * self.steps[c].unsampled
            cell.rate[LIFE] = cell.rate[DEATH] + cell.speciation * (1 - self.steps[c].unsampled)
            for k in range(STEM):
                cell[1].total[k] = cell.total[k] + cell.rate[k] * (cell[1].start - cell.start)
        for j in range(n):
            self.fossil_total[j + 1] = self.fossil_total[j] + self.rates[2 * n + j] * (
                self.bounds[j + 1] - self.bounds[j]
            )

    cdef void wind_stem_clock(self, const double* crowd, double kappa) noexcept nogil:
        """The hazard of attaching, were each cell to hold `crowd` lineages of the sampled tree.

        `worth` is the total weight of all the ways in which a stem can go on back from a node.
        """
        cdef Cell* cell = self.cells + self.n_cells - 1
        cdef double worth = kappa, width, ghostly, decay, growth, gain
        cdef int c, k
        if kappa == 0:
            worth = 0.2 * cell.speciation * min(cell[1].start - cell.start, 1 / cell.rate[LIFE])
        for c in range(self.n_cells - 1, -1, -1):
            cell, ghostly = self.cells + c, 0
            width = cell[1].start - cell.start
            cell.scarcity = 0.02 + 3 / (3 + crowd[c])
            for k in range(self.n_classes):
                ghostly += self.share[k] * self.steps[c].mean[k] * self.multiplier[k]
            decay = cell.rate[LIFE] - cell.rate[HIDDEN]
            decay += cell.rate[FOSSIL] * ghostly / self.steps[c].unsampled
            decay -= (cell.speciation - cell.rate[HIDDEN]) * min(crowd[c], 1.0)
            decay = min(max(decay * width, -5.0), 30.0)
            growth = exp(decay)
            gain = cell.speciation * max(crowd[c], 1.0) * width
            gain *= (growth - 1) / decay if fabs(decay) > 1e-6 else 1
            cell.rate[STEM] = max(log(1 + gain / worth) / width, 1e-4 * cell.rate[LIFE])
            worth = min((worth + gain) / growth, 1e12)
        for c in range(self.n_cells):
            cell = self.cells + c
            cell[1].total[STEM] = cell.total[STEM] + cell.rate[STEM] * (cell[1].start - cell.start)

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


cdef wide_void cross_cells(Skyline sky) noexcept nogil:
    cdef int c, j
    cdef double width, guess
    cdef Step* step
    for c in range(sky.n_cells):
        j, step = sky.cells[c].interval, sky.steps + c
        width, guess = sky.cells[c + 1].start - sky.cells[c].start, step.young_unsampled
        if sky.n_classes == 1:
            cross_exactly(step, sky.rates + j, sky.n_intervals, width)
            continue
        if c and sky.cells[c - 1].interval == j:
            guess = min(max(2 * guess - sky.steps[c - 1].unsampled, 0.0), 1.0)
        cross_cell(sky, step, sky.rates + j, width, guess)


cdef inline void cross_exactly(Step* step, const double* rates, int n, double width) noexcept nogil:
    """Find the cell's average p, and p at its old end. The three `rates` are n apart."""
    cdef double birth = rates[0], fossil = rates[2 * n], net = birth - rates[n] - fossil
    cdef Approach* at = &step.approach
    at.speed = sqrt(net * net + 4 * birth * fossil)
    at.limit = (net + at.speed) / (2 * birth) if net > 0 else 2 * fossil / (at.speed - net)
    # These forms keep their digits as μ or ψ nears 0.
    at.settled = 2 * rates[n] / (birth + rates[n] + fossil + at.speed)
    at.gap, at.left = at.settled - step.young_unsampled, exp(-at.speed * width)
    at.span = -expm1(-at.speed * width) / at.speed
    at.divisor = at.left + (birth * (1 - step.young_unsampled) + fossil / at.limit) * at.span
    at.excess = log(at.divisor) if at.divisor < 0.5 else log1p(birth * at.gap * at.span)
    at.excess /= birth * width
    step.mean[0] = step.unsampled = min(max(at.settled - at.excess, 1e-300), 1.0)
    step[1].young_unsampled = min(max(at.settled - at.gap * at.left / at.divisor, 0.0), 1.0)
    step[1].young[0] = step[1].young_unsampled


cdef inline void cross_cell(
    Skyline sky, Step* step, const double* rates, double width, double guess
) noexcept nogil:
    """Find the cell's average p by Newton's method, and p at its old end."""
    cdef double births = rates[0] * width, deaths = rates[sky.n_intervals] * width
    cdef double fossils = rates[2 * sky.n_intervals] * width
    cdef double change = 0, mean, slope, z
    cdef double p0, p1, p2, d0, d1, d2, decay, first, second, first_slope
    cdef double multiplier[MAX_CLASSES]
    cdef int k, _
    for k in range(MAX_CLASSES):
        multiplier[k] = sky.multiplier[k]
    for _ in range(60):
        for k in range(MAX_CLASSES):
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
        for k in range(MAX_CLASSES):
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
        # Where p is near 1, the gradient is a small difference that rests on 1 − p.
        if fabs(change) * births < min(1e-3, 5e-3 * (1 - guess)) + 1e-13:
            break
    step.unsampled = min(guess, 1.0)
    change *= births
    mean = 0
    for k in range(MAX_CLASSES):
        step.mean[k] -= change * step.mean_slope[k]
        step[1].young[k] = (
            step.young[k] * step.decay[k] + deaths * step.first[k] - change * step.old_slope[k]
        )
        mean += sky.share[k] * step[1].young[k]
    step[1].young_unsampled = min(mean, 1.0)
