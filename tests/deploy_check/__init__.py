"""Finds, in a mocked run, what a real `pulumi up` or `pulumi destroy` would trip over.

What the provider itself refuses is left to tests/engine.

Each check takes a run and yields a line for each fault.
"""

from deploy_check import api, graph, linter, rules

CHECKS = {
    "API models": api.faults,
    "service rules": rules.faults,
    "linter": linter.faults,
    "wildcards": linter.wildcards,
    "graph": graph.faults,
    "place": graph.misplaced,
}


def faults(run):
    return [f"{name}: {fault}" for name, check in CHECKS.items() for fault in check(run)]
