# How finely one likelihood is computed. `grids.py` chooses these.
cdef struct Grid:
    double low  # the least log rate
    double spacing
    int size  # a multiple of BLOCK
    int reach  # of the inheritance kernel, in cells on each side
    int core_reach  # the same without its jumps
    int subdivisions  # table points a cell
    double table_low  # the least log(rate * age) in the tables
    double table_tolerance
    # Only for a table in log rate and age.
    double table_below, table_above  # how far it goes past the grid
    double tip_margin  # how far a terminal branch's window goes below an internal one's
    double fast_beyond  # the log rate above which its errors, and those of stiff steps, count less
    double step_tolerance
    double stiff_tolerance  # of implicit steps of adaptive length
    double stiff_share  # of a branch, the most that one of them covers
    double stiff_cost  # of crossing a branch by them, in explicit steps; inf if they will not do
    double propagator_step
    double idle_below  # log(rate * length) under which propagators take a lineage to have no event
    # Each branch has a window of the grid: see `windows.py`.
    double narrowing  # the share of a branch's slack that is cut from its window
    double usual_low
    double usual_high  # the top of the widest window, away from the crown
    double headroom  # above the rate that a branch's nearness to the crown allows
    double implicit_beyond  # branches that allow more than this log rate take implicit steps
    # Propagators, or stiff steps if they cost less, replace explicit steps that would cost this
    # share of their price: 0 always, inf never.
    double patience
    bint shuns_lag  # no explicit steps at all: implicit ones or propagators, whichever cost less
    # How the step control weighs errors at fast rates: see Step in grid_loops.h.
    double lingering
    double lingering_tail
    double memory
