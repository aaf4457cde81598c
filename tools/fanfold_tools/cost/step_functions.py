"""The same work as Step Functions workflows, by AWS's billing rules."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil

INVOKE, TRANSITION = "lambda:Invoke", "states:StateTransition"
# An Express execution's least bill, 100 ms at 64 MB, which leaves the handlers' time out.
EXPRESS_EXECUTION = {"states:ExpressRequest": 1, "states:ExpressGBSeconds": 0.1 * 64 / 1024}


class Workflows:
    """Counts the work twice: as one Standard workflow, and at Step Functions' cheapest."""

    def __init__(self) -> None:
        self.standard: defaultdict[str, float] = defaultdict(float)
        self.batched: defaultdict[str, float] = defaultdict(float)

    def start(self, executions: int, *, has_map: bool) -> None:
        _add(self.standard, executions, {TRANSITION: 2})  # the start and the end
        # Only a Standard workflow can hold a Distributed Map.
        _add(self.batched, executions, {TRANSITION: 2} if has_map else EXPRESS_EXECUTION)

    def task(self, calls: int, batch_size: int = 1) -> None:
        """A handler. Inside a Distributed Map, each child execution calls it with one batch."""
        _add(self.standard, calls, {TRANSITION: 1, INVOKE: 1})
        _add(self.batched, ceil(calls / batch_size), {INVOKE: 1})

    def map(self, lists: int, items: int, batch_size: int) -> None:
        _add(self.standard, lists, {TRANSITION: 1})
        # It reads the list from S3, and writes the results and their manifest there.
        _add(self.batched, lists, {TRANSITION: 1, "s3:GetObject": 1, "s3:PutObject": 3})
        children = max(lists, ceil(items / batch_size))
        _add(self.batched, children, {TRANSITION: 1, **EXPRESS_EXECUTION})


def _add(bill: defaultdict[str, float], times: int, units: Mapping[str, float]) -> None:
    for name, each in units.items():
        bill[name] += times * each
