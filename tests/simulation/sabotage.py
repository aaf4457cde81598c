"""Looks for a schedule that fails once a safeguard is taken out of the runtime."""

from simulation.scenarios import SABOTAGE
from simulation.schedule import play

_SEARCHED_SEEDS = 1000


def without(safeguard):
    return SABOTAGE[safeguard].patch()


def hunt(safeguard):
    """The first outcome that misses the safeguard, or None."""
    with without(safeguard):
        outcomes = (play(SABOTAGE[safeguard].scenario, seed) for seed in range(_SEARCHED_SEEDS))
        return next((outcome for outcome in outcomes if outcome.violation), None)
