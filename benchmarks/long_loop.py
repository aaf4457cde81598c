"""A loop that is too long for one execution's history."""

from collections.abc import Iterator

import rig
from bills import per_million
from report import Goal, table

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from fanfold_tools.local.stack import LocalStack

ITEMS = 10_000
HISTORY_LIMIT = 25_000
PER_STEP = (1, 100)


def loop() -> Iterator[Goal]:
    def program() -> None:
        results = rig.results()
        for per_step in PER_STEP:
            ff.LoopingStateMachine(
                f"by{per_step}",
                load=rig.ITEMS,
                worker=rig.STAMP,
                finish=rig.SUMMARISE,
                items_per_step=per_step,
                to=results,
            )

    rows, longest = [], 0
    with local_stack(program) as stack:
        for per_step in PER_STEP:
            calls, summary = rig.run(stack, f"by{per_step}", ITEMS)
            if not summary["ran_in_order"]:
                raise RuntimeError(f"With items_per_step={per_step}, items ran out of order.")
            events = list(_histories(stack, stack.manifest(f"by{per_step}").loop.machine))
            longest = max(longest, *events)
            price = per_million(calls, ITEMS)
            rows.append([per_step, len(events), f"{max(events):,}", f"{price:.2f}"])
    table(
        f"A loop over {ITEMS:,} items, which ran in order",
        ["`items_per_step`", "executions", "longest history", "dollars per million items"],
        rows,
    )
    yield Goal("Loop: events in the longest history", longest, "{:,.0f}", HISTORY_LIMIT)


def _histories(stack: LocalStack, machine: str) -> Iterator[int]:
    states = stack.client("stepfunctions")
    for page in states.get_paginator("list_executions").paginate(stateMachineArn=machine):
        for execution in page["executions"]:
            last = states.get_execution_history(
                executionArn=execution["executionArn"], reverseOrder=True, maxResults=1
            )
            yield last["events"][0]["id"]
