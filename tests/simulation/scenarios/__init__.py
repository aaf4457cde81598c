"""Every module here is a family of scenarios, with its handlers and its promises.

It must have `SCENARIOS`, and may have `SABOTAGE`.
"""

import pkgutil
from importlib import import_module

from simulation.generated import sabotage

SCENARIOS, SABOTAGE = {}, dict(sabotage.SABOTAGE)
for found in pkgutil.iter_modules(__path__):
    module = import_module(f"{__name__}.{found.name}")
    assert not SCENARIOS.keys() & module.SCENARIOS.keys(), f"{found.name} repeats a name"
    SCENARIOS |= module.SCENARIOS
    SABOTAGE |= getattr(module, "SABOTAGE", {})
