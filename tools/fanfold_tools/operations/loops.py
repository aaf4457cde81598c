"""The loops that are running."""

from collections.abc import Iterator
from typing import NamedTuple

from fanfold.contract.codec import json_or_text
from fanfold_tools.operations.live_stack import LiveStack


class RunningLoop(NamedTuple):
    component: str
    chain: str
    started: float
    position: int
    total: int | None  # a loop with `until` has none


def running_loops(stack: LiveStack, chain: str | None = None) -> Iterator[RunningLoop]:
    for name, manifest in stack.manifests.items():
        if not manifest.loop:
            continue
        states = stack.client("stepfunctions")
        listing = states.get_paginator("list_executions")
        machine = manifest.loop.machine
        for page in listing.paginate(stateMachineArn=machine, statusFilter="RUNNING"):
            for execution in page["executions"]:
                arn, started = execution["executionArn"], execution["startDate"].timestamp()
                # Each state's input is the cursor, so the newest says how far the run has come.
                events = states.get_execution_history(
                    executionArn=arn, reverseOrder=True, maxResults=50
                )["events"]
                inputs = (e.get("stateEnteredEventDetails", {}).get("input") for e in events)
                text = next(filter(None, inputs), None)
                match json_or_text(text or states.describe_execution(executionArn=arn)["input"]):
                    case {"_fanfold": {"chain": its, "task": task}} if chain in (None, its):
                        total = task["total"] or None
                        yield RunningLoop(name, its, started, task["position"], total)
