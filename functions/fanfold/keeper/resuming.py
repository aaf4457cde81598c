"""Lets the work of a function go on, if an update has ended that function's pause.

Pulumi resets only the resources that it changes. So a function can be at work again while its
earlier events are still in the bucket, or in a queue that is switched off. Each function that is
still paused stays so, as if it had been paused alone.
"""

from collections.abc import Collection, Iterator

from fanfold.contract.errors import Unfinished
from fanfold.contract.storage import PAUSED_KEY
from fanfold.execution.pauses import Pause, held_keys
from fanfold.keeper.component import Component
from fanfold.keeper.pause_parts import (
    Parts,
    concurrency_of,
    parts_of,
    pausable,
    release,
    restore_concurrency,
)
from fanfold.keeper.reading import SPARE_SECONDS

# `fanfold pause` writes its record first, and may then wait five minutes for Lambda.
_PAUSING_SECONDS = 600


def resume_what_is_left(component: Component, pause: Pause) -> None:
    runtime, manifest = component.runtime, component.manifest
    cloud, whole = runtime.cloud, parts_of(manifest)
    record = cloud.client("s3").head_object(Bucket=manifest.bucket, Key=PAUSED_KEY)
    if record["LastModified"].timestamp() > cloud.now() - _PAUSING_SECONDS:
        return
    recorded = (f.name for f in manifest.functions.values() if f.name in pause.concurrency)
    stopped = {name for name in recorded if concurrency_of(cloud, name) == 0}
    off = dict(_switched_off(component, whole.queues if pause.queues is None else pause.queues))

    def is_held(parts: Parts) -> bool:
        if parts.functions:
            return not stopped.isdisjoint(parts.functions)
        return all(key in off for key in parts.queues if key in component.queues)

    alone = [parts_of(manifest, key) for key in pausable(manifest)]
    held = [parts for parts in alone if is_held(parts)]
    if pause.queues is None and held == alone:
        return
    # The functions come before the queues, whose messages may be for them.
    still_stopped = stopped & {name for parts in held for name in parts.functions}
    restore_concurrency(cloud, sorted(stopped - still_stopped), pause)
    for key in sorted(off.keys() - {key for parts in held for key in parts.queues}):
        cloud.client("lambda").update_event_source_mapping(UUID=off[key], Enabled=True)
    # The record also names any function that an update has removed. The relay goes by the record,
    # so it holds what was in its queue, and that is left for the next sweep.
    going_on = {*whole.functions, *pause.concurrency} - still_stopped
    release(runtime.sender, manifest, _held_for(component, going_on))


def switch_on(component: Component, urls: Collection[str]) -> None:
    """End the pause of these queues, which an update is about to take out of the manifest."""
    functions = component.runtime.cloud.client("lambda")
    keys = [key for key, queue in component.queues.items() if queue.url in urls]
    for _, uuid in _switched_off(component, keys):
        functions.update_event_source_mapping(UUID=uuid, Enabled=True)


def _switched_off(component: Component, keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """The key of each of these queues that is not being read, and the UUID of its mapping."""
    for key in [each for each in component.queues if each in keys]:
        states = component.mappings(key)
        yield from ((key, uuid) for uuid in states if states[uuid] == "Disabled")


def _held_for(component: Component, functions: Collection[str]) -> Iterator[str]:
    for name in sorted(functions):
        for key in held_keys(component.runtime.objects, name):
            if component.runtime.remaining() < SPARE_SECONDS:
                raise Unfinished
            yield key
