"""A component's keeper, which looks at its queues when none of its other functions does.

A schedule starts each sweep. A sweep may be repeated or cut short, and the next one goes on.
"""

from collections.abc import Callable
from typing import Any

from fanfold.contract.census import CENSUS, CLOSE_URL, IS_LAST, PUBLIC_STATEMENTS, REGION, SWITCH_ON
from fanfold.contract.codec import dumps
from fanfold.contract.configs import GIVE_BACK
from fanfold.contract.errors import Failed, Unfinished, error_code
from fanfold.contract.failure import Failure
from fanfold.contract.removal import WAIVE
from fanfold.execution import queued_messages
from fanfold.execution.pauses import read_pause
from fanfold.execution.runtime import Runtime
from fanfold.keeper.census import take_census
from fanfold.keeper.component import Component
from fanfold.keeper.letters import sweep_letters
from fanfold.keeper.metrics import check_metrics
from fanfold.keeper.paused import keep_messages
from fanfold.keeper.region import Region
from fanfold.keeper.removal import check_removal, waive
from fanfold.keeper.resuming import switch_on
from fanfold.keeper.stalled import save_stalled_messages

# A long sweep invokes itself, and Lambda's recursive loop detection stops that at 16 invocations.
_MOST_INVOCATIONS = 12


def start(runtime: Runtime) -> Callable[[Any], Any]:
    def serve(event: Any) -> Any:
        if CENSUS in event:
            region = Region(runtime.cloud, event.get(REGION, ""))
            return take_census(region, event[CENSUS], event.get(IS_LAST, False))
        if "tf" in event:
            return check_removal(runtime, event["tf"])
        if WAIVE in event:
            return waive(runtime)
        if CLOSE_URL in event:
            return _close_url(runtime, event[CLOSE_URL])
        if SWITCH_ON in event:
            return switch_on(Component(runtime), event[SWITCH_ON])
        if GIVE_BACK in event:
            return _give_back(runtime, event)
        return _sweep(runtime, event)

    return serve


def _close_url(runtime: Runtime, function: str) -> None:
    functions = runtime.cloud.client("lambda")
    for statement in PUBLIC_STATEMENTS:
        try:
            functions.remove_permission(FunctionName=function, StatementId=statement)
        except Exception as error:
            if error_code(error) != "ResourceNotFoundException":
                raise


def _give_back(runtime: Runtime, event: Any) -> None:
    """A queued run's turn has come, or it has ended without one."""
    if not event["discard"]:
        manifest = Component(runtime).manifest
        try:
            homes, entry = manifest.homes, manifest.entry
            queued_messages.give_back(runtime.sender, event[GIVE_BACK], homes, entry)
        except Failed as error:  # Lambda would report it to the watcher by its class's name
            raise Failure.of(error).as_error() from error
    queued_messages.discard(runtime.objects, event[GIVE_BACK])


def _sweep(runtime: Runtime, event: Any) -> None:
    component = Component(runtime)
    try:
        for key in component.dlqs:
            sweep_letters(component, key)
        if pause := read_pause(runtime.objects):
            keep_messages(component, pause)
        save_stalled_messages(component)
    except Unfinished:
        if event["sweep"] < _MOST_INVOCATIONS:
            runtime.cloud.client("lambda").invoke(
                FunctionName=runtime.peers["self"].arn,
                InvocationType="Event",
                Payload=dumps({"sweep": event["sweep"] + 1}),
            )
            return
    # This comes last, because it may raise. Lambda then retries the invocation, and each retry of
    # an unfinished sweep would invoke a successor of its own.
    check_metrics(runtime.cloud, component.manifest.watches)
