"""Opens a scope: publishes a list's items, or gives one payload to every branch."""

from typing import Any

from fanfold.contract.codec import digest, search
from fanfold.contract.message import DROPPED, EMPTY, Marker, Message, Scope
from fanfold.contract.storage import DATA
from fanfold.execution.runtime import Runtime
from fanfold.lists import saved as lists
from fanfold.lists.loading import saved_list


def handle(runtime: Runtime, event: Any) -> None:
    message = runtime.receive(event)
    if message is None:
        return
    group = digest(message.id, runtime.wiring.bucket)
    with runtime.logging(message) as line:
        if message.marker:
            _pass_through(runtime, message, group, message.marker)
        elif "branches" in runtime.options:
            _start_branches(runtime, runtime.open(message), group)
        elif "chunks" in message.task:
            saved = lists.read(runtime.objects, group)
            _publish(runtime, message, group, saved, range(*message.task["chunks"]))
        else:
            saved = saved_list(runtime, message, group)
            line["items"] = saved.total
            if saved.dropped:
                line["outcome"] = DROPPED
                _pass_through(runtime, message, group, message.mark(DROPPED))
            elif not saved.total:
                _pass_through(runtime, message, group, Marker(EMPTY, len(message.scopes) + 1))
            elif len(saved.starts) == 1:
                _publish(runtime, message, group, saved, range(1))
            else:
                chunks = range(len(saved.starts))
                share = -(-len(chunks) // runtime.cloud.sizes.publishers)
                for start in chunks[::share]:
                    _delegate(runtime, message, chunks[start : start + share])


def _item(message: Message, scope: Scope, payload: Any) -> Message:
    return Message(
        message.chain,
        digest(scope.group, scope.position),
        payload,
        scopes=(*message.scopes, scope),
        hops=message.hops + 1,
    )


def _pass_through(runtime: Runtime, message: Message, group: str, marker: Marker) -> None:
    runtime.send_on([_item(message, Scope(group, 0, 0), None)._replace(marker=marker)])


def _start_branches(runtime: Runtime, message: Message, group: str) -> None:
    branches = runtime.options["branches"]
    for index, branch in enumerate(branches):
        item = _item(message, Scope(group, index, len(branches)), message.payload)
        runtime.sender.post(runtime.sibling(branch), item._replace(attributes=message.attributes))


def _delegate(runtime: Runtime, message: Message, chunks: range) -> None:
    task = {"chunks": [chunks.start, chunks.stop]}
    part = Message(message.chain, message.id, scopes=message.scopes, hops=message.hops, task=task)
    runtime.sender.post(runtime.peers["self"], part)


def _publish(
    runtime: Runtime, message: Message, group: str, saved: lists.SavedList, chunks: range
) -> None:
    """Publish the first chunk, and leave the others to the next invocation."""
    items = [
        _item(message, Scope(group, index, saved.total), payload)._replace(
            attributes=_attributes(runtime, payload)
        )
        for index, payload in enumerate(saved.chunk(chunks.start), saved.starts[chunks.start])
    ]
    failures = runtime.sender.try_send([runtime.peers["topic"]], items)
    # Noted, so that a retry of this chunk does not publish all the later ones again.
    note = f"{DATA}delegated/{group}/{chunks.start}"
    if len(chunks) > 1 and runtime.objects.get(note) is None:
        _delegate(runtime, message, chunks[1:])
        runtime.objects.put(note, "")
    for error in failures.values():
        raise error


def _attributes(runtime: Runtime, payload: Any) -> dict[str, Any]:
    found = {}
    for name, expression in runtime.options.get("attributes", {}).items():
        try:
            value = search(expression, payload)
        except ValueError:  # one odd item must not hold up the list
            continue
        # SNS refuses an empty attribute.
        if value is not None and value != "":
            found[name] = value
    return found
