"""A fan-out's `load` function, which saves a list and publishes its items."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fanfold.contract import ids
from fanfold.contract.codec import dumps, search
from fanfold.contract.configs import SplitConfig
from fanfold.contract.errors import raise_first
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import EMPTY, Marker, Status
from fanfold.contract.limits import MAX_ATTRIBUTE_BYTES
from fanfold.contract.message import Message, Scope
from fanfold.contract.provenance import BRANCHES
from fanfold.contract.storage import DATA
from fanfold.contract.tasks import Publish
from fanfold.delivery.invocation import Invocations
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import each_alone
from fanfold.fanout.remembering import note_split, was_split
from fanfold.lists import saved as lists
from fanfold.lists.loading import Loading
from fanfold.transport.packs import packs_of
from fanfold.transport.services import Failures


def start(runtime: Runtime) -> Callable[[Any], Any]:
    work = Branching(runtime) if runtime.config(SplitConfig).branches else Spraying(runtime)
    return Invocations(Runner(work)).handle


class _Splitting(Loading):
    """Opens a scope, for an `All` to close.

    A cancellation stops a list, unless a side join may have some of its items already. That join
    waits for them all, so the rest are sent too, and are dropped one by one.
    """

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.config = runtime.config(SplitConfig)
        self.is_gathered = any(target.open for target in runtime.wiring.to)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_alone(
            lambda each: self.skip(each, each.signal) if each.signal else self.split(each), finished
        )

    def made_of(self, message: Message) -> dict[str, Any]:
        return super().made_of(message) if self.is_gathered else {}

    def with_input(self, message: Message, made_of: Mapping[str, Any]) -> Message:
        """The message from which to make the list's first item, which carries the list's input."""
        return message.with_input(made_of, self.wants_input(message))

    def send_input_ahead(self, message: Message, made_of: Mapping[str, Any], first: Scope) -> None:
        """Send the input in a marker, if an `All` needs it and may close without the first item."""
        config, whole = self.config, self.with_input(message, made_of)
        may_be_missed = config.is_partial or (config.is_tolerated and message.carries_an_input)
        if may_be_missed and whole.carries_a_wanted_input:
            marker = whole.item(first).with_body(Marker(EMPTY, len(message.scopes) + 1))
            raise_first(self.runtime.sender.try_send(self.runtime.wiring.to, [marker]))

    def items_scope(self, message: Message, made: int) -> str:
        return ids.dated(self.scope_of(message), made) if made else self.scope_of(message)

    def skip(self, message: Message, signal: Marker | Status, made: int = 0) -> None:
        """Send a marker or a status past the workers, as the only item of an empty scope."""
        item = message.item(Scope(self.items_scope(message, made), 0, 0)).with_body(signal)
        raise_first(self.runtime.sender.try_send(self.runtime.wiring.to, [item]))

    def split(self, message: Message) -> None:
        raise NotImplementedError


class Branching(_Splitting):
    """A `Parallel` gives one payload to every branch."""

    def produce_without_handler(self, message: Message) -> Message:
        return message

    def cancelled(self, message: Message) -> Message:
        return message if self.config.has_side_join else super().cancelled(message)

    def split(self, message: Message) -> None:
        if was_split(self.runtime.objects, message):
            return
        made = self.claim_id(message)
        if self.is_gathered:
            message = self._with_first_payload(message)
        branches, scope = self.config.branches, self.items_scope(message, made)
        self.note_list(message, scope, len(branches))
        names, first = {BRANCHES: branches}, Scope(scope, 0, len(branches))
        made_of = self.made_of(message) | names
        self.send_input_ahead(message, made_of, first)
        whole = self.with_input(message, made_of)
        for index, branch in enumerate(branches):
            item = whole.item(first._replace(position=index), message.payload)
            # Each has the names, so that no result is ever without its own.
            item = item._replace(inputs=item.inputs or (whole.inputs[-1]._replace(fields=names),))
            target = self.runtime.sibling(branch)
            self.runtime.sender.post(target, item._replace(attributes=message.attributes))
        note_split(self.runtime.objects, message, made)

    def _with_first_payload(self, message: Message) -> Message:
        """The handler before may have run twice, and an `All` must not mix its two results."""
        sender = message.given_id.sender if message.given_id else ""
        objects, scope = self.runtime.objects, self.scope_of(message)
        saved = lists.save(objects, scope, lambda: [message.payload], sender)
        # Another sender's payload is an equal one, or one whose claim to the id has expired.
        return message.with_payload(saved.item(0)) if saved.sender == sender else message


class Spraying(_Splitting):
    def produce(self, message: Message, result: Callable[[], Any]) -> Message:
        if was_split(self.runtime.objects, message):
            return message.finished(None)
        return super().produce(message, result)

    def cancelled(self, message: Message) -> Message:
        has_side_join = self.config.has_side_join
        if has_side_join and (saved := lists.find(self.runtime.objects, self.scope_of(message))):
            return message if message.is_task else message.finished(saved.index)
        return super().cancelled(message)

    def split(self, message: Message) -> None:
        objects = self.runtime.objects
        if isinstance(message.body, Publish):
            self._publish(message, lists.read(objects, self.scope_of(message)), message.body)
        elif message.payload is not None:
            saved = lists.SavedList(objects, message.payload)
            self._start(message, saved)
            note_split(objects, message, saved.made)

    def _start(self, message: Message, saved: lists.SavedList) -> None:
        chunks, pack_size = len(saved.starts), self._pack_size(message, saved.total)
        scope = self.items_scope(message, saved.made)
        self.note_list(message, scope, saved.total)
        if not saved.total:
            empty = Marker(EMPTY, len(message.scopes) + 1)
            self.skip(message.with_input(saved.made_of), empty, saved.made)
            return
        # Any chunk's items may start the deadline, so the input's marker goes before them all.
        self.send_input_ahead(message, saved.made_of, Scope(scope, 0, saved.total))
        if chunks == 1:
            self._publish(message, saved, Publish([0, 1], pack_size, scope))
        else:
            sizes = self.runtime.cloud.sizes
            publishers = sizes.pack_publishers if pack_size > 1 else sizes.publishers
            # Each takes every nth chunk, so that the list is worked through from its start.
            for first in range(min(publishers, chunks)):
                self._delegate(message, Publish([first, chunks, publishers], pack_size, scope))

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {} if finished.is_task else {"items": (finished.payload or {}).get("total", 0)}

    def _pack_size(self, message: Message, total: int) -> int:
        """A short list is not packed, so that its items spread over many invocations."""
        pack_size = min(self.config.pack_size, total // self.runtime.cloud.sizes.least_packs)
        if pack_size <= 1:
            return 1
        # The worker runs `items_in_flight` calls at once, and fewer would take just as long. So the
        # size is rounded up to a multiple of that.
        at_once = self.config.items_in_flight
        pack_size = min(self.config.pack_size, -(-pack_size // at_once) * at_once)
        if why := self._why_the_topic_is_needed():
            self.runtime.cloud.log(
                dumps({"fanfold": "unpacked", "chain": message.chain, "why": why})
            )
            return 1
        return pack_size

    def _why_the_topic_is_needed(self) -> str:
        """Why the items cannot be packed, or "" if they can.

        Packs go straight to the worker's queue, so the topic's other subscribers would miss them.
        Any stack may subscribe, so SNS has to be asked.
        """
        sns, topic = self.runtime.cloud.client("sns"), self.runtime.peers["topic"]
        try:
            listed = sns.list_subscriptions_by_topic(TopicArn=topic.arn)
        except Exception as error:
            # An account may ask 30 times a second, which must not limit how many lists it runs.
            if Failure.of(error).is_throttle:
                return "SNS throttled the request for the topic's subscribers"
            raise
        has_others = len(listed["Subscriptions"]) > 1 or listed.get("NextToken")
        return "the topic has other subscribers" if has_others else ""

    def _delegate(self, message: Message, task: Publish) -> None:
        self.runtime.sender.post(self.runtime.peers["self"], message.about(task))

    def _publish(self, message: Message, saved: lists.SavedList, task: Publish) -> None:
        """Publish the task's first chunk, and leave the others to the next invocation."""
        runtime, chunks = self.runtime, range(*task.chunks)
        first, rest = chunks[0], chunks[1:]
        scope = Scope(task.scope or self.scope_of(message), saved.starts[first], saved.total)
        payloads = saved.chunk(first)
        whole = message if first else self.with_input(message, saved.made_of)
        whole = whole.with_origin(saved.chunks_origin(first))
        # A deploy may have lowered the size since the list was saved.
        if (pack_size := min(task.pack_size, self.config.pack_size)) > 1:
            most_bytes = runtime.cloud.sizes.hop_bytes
            target, sent = "packs", list(packs_of(whole, scope, payloads, pack_size, most_bytes))
        else:
            target, sent = "topic", list(self._singles(whole, scope, payloads))
        failures = runtime.sender.try_send([runtime.peers[target]], sent)
        # The note keeps a retry of this chunk from publishing all the later ones again. Its key
        # names those chunks, because a second attempt at the list may divide them differently.
        note = f"{DATA}delegated/{scope.group}/{rest.start}-{rest.stop}-{rest.step}"
        if rest and runtime.objects.get(note) is None:
            self._delegate(message, task._replace(chunks=[rest.start, rest.stop, rest.step]))
            runtime.objects.put(note, "")
        raise_first(failures)

    def _singles(self, message: Message, first: Scope, payloads: list[Any]) -> Iterator[Message]:
        for offset, payload in enumerate(payloads):
            scope = first._replace(position=first.position + offset)
            item = message.rows(offset).item(scope, payload)
            yield item._replace(attributes=self._attributes(payload))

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
