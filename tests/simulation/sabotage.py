"""Looks for a schedule that fails once a safeguard is taken out of the runtime."""

import re

from simulation.scenarios import SABOTAGE
from simulation.schedule import play

_SEARCHED_SEEDS = 1000


def without(safeguard):
    return SABOTAGE[safeguard].patch()


def hunt(safeguard):
    """The first outcome that shows the symptom, or None."""
    patch, scenario, symptom, first = SABOTAGE[safeguard]
    with patch():
        outcomes = (play(scenario, seed) for seed in range(first, first + _SEARCHED_SEEDS))
        return next((each for each in outcomes if re.search(symptom, each.violation)), None)
