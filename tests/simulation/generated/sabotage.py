"""A fault that shows only after weeks, which the generated programs must find."""

from functools import partial
from unittest.mock import patch

from fanfold.execution import run_watch
from simulation.generated import GENERATED
from simulation.story import Sabotage


def _starts_a_run(message):
    return not (message.is_task or message.signal)


SABOTAGE = {
    "leftover-starts-no-run": Sabotage(
        partial(patch.object, run_watch, "_may_start_run", _starts_a_run),
        GENERATED,
        "is running, but has stopped|and is now running",
        first_seed=9,
    ),
}
