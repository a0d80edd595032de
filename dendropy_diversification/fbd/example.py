"""The recipe of the bundled example, ``datasets/data/simulated_fossils.csv``."""

from dendropy_diversification.fbd.simulation.forward import SimulatedFossils, simulate_fossils


def simulate_example() -> SimulatedFossils:
    """A clade followed from the Eocene to the present, with its fossils dated to stages.

    About 20 species enter at 56 Ma. Speciation is 0.16 and fossilisation 0.3 per species and
    million years. Extinction is 0.1, but 0.5 in the Priabonian (37.71 to 33.9 Ma).
    """
    return simulate_fossils(
        speciation=0.16,
        extinction=[0.1, 0.5, 0.1],
        fossil=0.3,
        intervals=[37.71, 33.9],
        start_age=56,
        kappa=20,
        bins="stages",
        random_state=1,
    )
