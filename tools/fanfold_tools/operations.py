"""What an operator does to a deployed stack, on AWS or locally."""

import math
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.contract.codec import dump_payload, loads
from fanfold.contract.errors import describe
from fanfold.contract.message import Message, check_id
from fanfold.contract.suggest import suggest
from fanfold.contract.wiring import Target
from fanfold.transport.envelopes import outside
from fanfold.transport.sender import Sender
from fanfold_tools.discovery import (
    Clients,
    Manifest,
    OperationError,
    OperatorCloud,
    find_components,
)
from fanfold_tools.letters import DeadLetter, read_letter
from fanfold_tools.queues import Reading, depth, reading


class Operations:
    def __init__(self, client: Clients, project: str, stack: str) -> None:
        self.client = client
        self.project = project
        self.stack = stack
        self.cloud = OperatorCloud(client)

    @cached_property
    def components(self) -> dict[str, Manifest]:
        return find_components(self.client, self.project, self.stack)

    def component(self, name: str) -> Manifest:
        if name not in self.components:
            raise OperationError(
                f"{self.project}/{self.stack} has no component {name!r}. "
                + suggest(name, self.components)
            )
        return self.components[name]

    def send(
        self,
        name: str,
        payload: Any,
        *,
        chain: str | None = None,
        id: str | None = None,
        steps: Sequence[str] | None = None,
    ) -> str:
        """Start a component, and return the chain.

        :param chain: Join this chain instead of starting one.
        :param id: Two messages with one id count as one.
        :param steps: A route through a pipeline, instead of the full one.
        """
        return self.start(name, payload, chain=chain, id=id, steps=steps).chain

    def start(
        self,
        name: str,
        payload: Any,
        *,
        chain: str | None = None,
        id: str | None = None,
        steps: Sequence[str] | None = None,
    ) -> Message:
        """`send`, giving the whole message."""
        manifest = self.component(name)
        target = Target(**manifest["entry"])
        message = outside(loads(dump_payload(payload)), id or uuid.uuid4().hex)
        message = message._replace(
            chain=check_id("chain", message.chain if chain is None else chain),
            id=check_id("id", message.id if id is None else id),
        )
        if steps is not None:
            _check_route(manifest, steps)
            target = Target(**manifest["homes"][steps[0]])
            message = message._replace(route=tuple(steps[1:]))
        Sender(self.cloud, "fanfold send").send([target], [message])
        return message

    def dead_letters(
        self,
        name: str | None = None,
        *,
        function: str | None = None,
        chain: str | None = None,
        limit: int | None = None,
    ) -> list[DeadLetter]:
        """The stack's dead letters, or one component's, oldest first. They stay where they are."""
        with closing(self._letters(name, function, chain)) as found:
            letters = [letter for letter, _ in islice(found, limit)]
        return sorted(letters, key=lambda letter: letter.sent_at)

    def count_dead_letters(self, name: str | None = None) -> int:
        """SQS's own estimate, which needs no reading."""
        sqs = self.client("sqs")
        return sum(depth(sqs, url).total for _, _, url in self._letter_queues(name, None))

    def redrive(
        self,
        name: str | None = None,
        *,
        function: str | None = None,
        chain: str | None = None,
        on_letter: Callable[[DeadLetter], None] = lambda letter: None,
    ) -> int:
        """Send dead letters back to where they failed, and return how many.

        Each is deleted only once it has been accepted again.
        """
        sqs, sender = self.client("sqs"), Sender(self.cloud, "fanfold redrive")
        depths = [depth(sqs, url) for _, _, url in self._letter_queues(name, function)]
        if not any(each.total for each in depths):
            return 0
        # Whatever fails again is newer than this, by AWS's own clock, and is left alone.
        cutoff = depths[-1].at + 1
        time.sleep(1)
        sent, refusals = 0, []
        with closing(self._letters(name, function, chain, cutoff)) as letters:
            for letter, queue in letters:
                try:
                    letter.send_again(sender)
                except Exception as error:
                    refusals.append(describe(error))
                    continue
                queue.delete(letter.letter_id)
                sent += 1
                on_letter(letter)
        if refusals:
            raise OperationError(
                f"{sent:,} were sent again. {len(refusals):,} were not accepted, and are still "
                f"dead letters. The first: {refusals[0]}"
            )
        return sent

    def _letter_queues(
        self, name: str | None, function: str | None
    ) -> Iterator[tuple[Manifest, str, str]]:
        manifests = [self.component(name)] if name is not None else list(self.components.values())
        roles = {
            spelling
            for manifest in manifests
            for role in _roles(manifest)
            for spelling in (role, f"{manifest['name']}.{role}")
        }
        if function is not None and function not in roles:
            raise OperationError(f"There is no function {function!r}. {suggest(function, roles)}")
        for manifest in manifests:
            # A change of settings can leave retries in a queue that nothing reads any more.
            unread = {role: q for role, q in manifest["queues"].items() if not q["is_read"]}
            for role, queue in (manifest["dead_letter_queues"] | unread).items():
                yield manifest, role, queue["url"]

    def _letters(
        self, name: str | None, function: str | None, chain: str | None, before: float = math.inf
    ) -> Generator[tuple[DeadLetter, Reading], None, None]:
        for manifest, role, url in self._letter_queues(name, function):
            objects = Bucket(self.cloud, manifest["bucket"])
            with reading(self.client("sqs"), url, before) as queue:
                for received in queue:
                    letter = read_letter(manifest, role, received, objects)
                    named = function in (None, letter.function, letter.where)
                    if named and chain in (None, letter.chain):
                        yield letter, queue


def _roles(manifest: Manifest) -> set[str]:
    return {*manifest["functions"], *manifest["dead_letter_queues"], *manifest.get("homes", ())}


def _check_route(manifest: Manifest, steps: Sequence[str]) -> None:
    name = manifest["name"]
    if "steps" not in manifest:
        raise OperationError(f"{name} is a {manifest['kind']}; only a pipeline has steps to pick.")
    known = ", ".join(manifest["steps"])
    if isinstance(steps, str) or not steps:
        raise OperationError(f"A route is a list of one or more of {name}'s steps: {known}.")
    for step in steps:
        if step not in manifest["steps"]:
            raise OperationError(f"{name} has no step {step!r}; its steps are {known}.")
