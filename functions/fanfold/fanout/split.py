"""A fan-out's `load` function, which saves a list and publishes its items."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fanfold.contract.codec import dumps, search, size
from fanfold.contract.configs import SplitConfig
from fanfold.contract.errors import raise_first
from fanfold.contract.limits import MAX_ATTRIBUTE_BYTES
from fanfold.contract.message import EMPTY, Marker, Message, Scope, encode
from fanfold.contract.storage import DATA
from fanfold.contract.tasks import Pack, Publish, task_of, with_task
from fanfold.delivery.invocation import Invocations
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import each_alone
from fanfold.lists import saved as lists
from fanfold.lists.loading import Loading
from fanfold.transport.services import Failures


def start(runtime: Runtime) -> Callable[[Any], Any]:
    work = Branching(runtime) if runtime.config(SplitConfig).branches else Spraying(runtime)
    return Invocations(Runner(work)).handle


class _Splitting(Loading):
    """Opens a scope, for an `All` to close."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.config = runtime.config(SplitConfig)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_alone(
            lambda each: self.skip(each, each.marker) if each.marker else self.split(each), finished
        )

    def skip(self, message: Message, marker: Marker) -> None:
        """Send a marker past the workers, as the only item of an empty scope."""
        item = message.item(Scope(self.scope_of(message), 0, 0))
        self.runtime.sender.send(self.runtime.wiring.to, [item._replace(marker=marker)])

    def split(self, message: Message) -> None:
        raise NotImplementedError


class Branching(_Splitting):
    """A `Parallel` gives one payload to every branch."""

    def produce_without_handler(self, message: Message) -> Message:
        self.claim_id(message)
        return message

    def split(self, message: Message) -> None:
        branches = self.config.branches
        for index, branch in enumerate(branches):
            item = message.item(
                Scope(self.scope_of(message), index, len(branches)), message.payload
            )
            target = self.runtime.sibling(branch)
            self.runtime.sender.post(target, item._replace(attributes=message.attributes))


class Spraying(_Splitting):
    def split(self, message: Message) -> None:
        objects = self.runtime.objects
        if isinstance(task := task_of(message), Publish):
            self._publish(message, lists.read(objects, self.scope_of(message)), task)
            return
        saved = lists.SavedList(objects, message.payload)
        chunks, pack_size = len(saved.starts), self._pack_size(saved.total)
        if not saved.total:
            self.skip(message, Marker(EMPTY, len(message.scopes) + 1))
        elif chunks == 1:
            self._publish(message, saved, Publish([0, 1], pack_size))
        else:
            sizes = self.runtime.cloud.sizes
            publishers = sizes.pack_publishers if pack_size > 1 else sizes.publishers
            # They take the chunks in turns, so that the list is worked through from its start.
            for first in range(min(publishers, chunks)):
                self._delegate(message, Publish([first, chunks, publishers], pack_size))

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {} if finished.task else {"items": finished.payload["total"]}

    def _pack_size(self, total: int) -> int:
        """A short list is not packed, so that its items spread over many invocations."""
        pack_size = min(self.config.pack_size, total // self.runtime.cloud.sizes.least_packs)
        return pack_size if pack_size > 1 and not self._has_other_subscribers() else 1

    def _has_other_subscribers(self) -> bool:
        topic = self.runtime.peers["topic"]
        try:
            listed = self.runtime.cloud.client("sns").list_subscriptions_by_topic(
                TopicArn=topic.arn
            )
        except Exception:  # SNS allows few of these calls, and single items are always right
            return True
        return len(listed["Subscriptions"]) > 1 or bool(listed.get("NextToken"))

    def _delegate(self, message: Message, task: Publish) -> None:
        part = Message(message.chain, message.id, scopes=message.scopes, hops=message.hops)
        self.runtime.sender.post(self.runtime.peers["self"], with_task(part, task))

    def _publish(self, message: Message, saved: lists.SavedList, task: Publish) -> None:
        """Publish the task's first chunk, and leave the others to the next invocation."""
        runtime, chunks = self.runtime, range(*task.chunks)
        first, rest = chunks[0], chunks[1:]
        scope = Scope(self.scope_of(message), saved.starts[first], saved.total)
        payloads = saved.chunk(first)
        # A deploy may have lowered the size since the list was saved.
        if (pack_size := min(task.pack_size, self.config.pack_size)) > 1:
            target, sent = "packs", list(self._packs(message, scope, payloads, pack_size))
        else:
            target, sent = "topic", list(self._singles(message, scope, payloads))
        failures = runtime.sender.try_send([runtime.peers[target]], sent)
        # The note keeps a retry of this chunk from publishing all the later ones again.
        # It names them, because a second attempt at the list may share the chunks out differently.
        note = f"{DATA}delegated/{scope.group}/{rest.start}-{rest.stop}-{rest.step}"
        if rest and runtime.objects.get(note) is None:
            self._delegate(message, task._replace(chunks=[rest.start, rest.stop, rest.step]))
            runtime.objects.put(note, "")
        raise_first(failures)

    def _singles(self, message: Message, first: Scope, payloads: list[Any]) -> Iterator[Message]:
        for position, payload in enumerate(payloads, first.position):
            item = message.item(first._replace(position=position), payload)
            yield item._replace(attributes=self._attributes(payload))

    def _packs(
        self, message: Message, first: Scope, payloads: list[Any], most: int
    ) -> Iterator[Message]:
        empty = Message(message.chain, message.id, scopes=message.scopes, hops=message.hops)
        longest = with_task(empty, Pack(first.group, first.total, first.total))
        room = self.runtime.cloud.sizes.hop_bytes - size(encode(longest, "[]"))

        def packed(start: int, items: list[Any]) -> Iterator[Message]:
            if len(items) == 1:  # it may be so large that it goes through the bucket
                yield message.item(first._replace(position=start), items[0])
            elif size(dumps(items)) <= room:
                yield with_task(
                    empty._replace(payload=items), Pack(first.group, start, first.total)
                )
            else:
                half = len(items) // 2
                yield from packed(start, items[:half])
                yield from packed(start + half, items[half:])

        for offset in range(0, len(payloads), most):
            yield from packed(first.position + offset, payloads[offset : offset + most])

    def _attributes(self, payload: Any) -> dict[str, Any]:
        """One odd item must not hold up the list, so what SNS would refuse is left out."""
        found = {}
        for name, expression in self.config.attributes.items():
            try:
                value = search(expression, payload)
                if value not in (None, "") and len(ascii(value)) <= MAX_ATTRIBUTE_BYTES:
                    found[name] = value
            except ValueError:
                continue
        return found
