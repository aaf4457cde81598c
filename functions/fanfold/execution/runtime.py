"""What every entry works with: the wiring, the handler, the sender and the log."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import dump_payload, dumps, loads, size
from fanfold.contract.errors import Drop, Refused, describe
from fanfold.contract.limits import HANDOVER_SECONDS, HOP_BYTES, MAX_BACKOFF, MAX_HOPS
from fanfold.contract.message import Marker, Message, is_ours
from fanfold.contract.names import function_name
from fanfold.contract.wiring import Target, Wiring
from fanfold.execution import current as handlers
from fanfold.execution.host import Host
from fanfold.transport.envelopes import from_invocation
from fanfold.transport.sender import Sender

if TYPE_CHECKING:
    from fanfold.execution.child import Child


class Runtime:
    def __init__(self, wiring: Wiring, cloud: Cloud, host: Host | None = None) -> None:
        self.host = host or Host()
        self.wiring = wiring
        self.options = wiring.options
        self.peers = wiring.peers
        self.cloud = cloud
        self.objects = Bucket(cloud, wiring.bucket)
        self.sender = Sender(cloud, wiring.component, wiring.bucket)
        self.context: Any = None  # Lambda's, for the invocation under way

    @cached_property
    def handler(self) -> handlers.Handler:
        if not self.wiring.handler:
            return lambda event, context: event
        try:
            return self.host.load(self.wiring.handler)
        except (Exception, SystemExit) as error:
            folder, module, function = self.wiring.handler
            cause = f"cannot load {folder}/{module}.{function}: {describe(error)}"

            def fail(event: Any, context: Any) -> Any:
                raise ImportError(cause)

            return fail

    @cached_property
    def _child(self) -> "Child":
        from fanfold.execution.child import Child

        return Child(self)

    def call(self, message: Message) -> tuple[Any, list[str]]:
        """The next payload, and the route as the handler left it."""
        with handlers.Handling(self, message) as current:
            call = partial(self.handler, message.payload, self.context)
            try:
                result = self.host.run(call, self.wiring.timeout)
            except Drop:
                raise
            except Exception as error:
                self.host.raised(message, error)
                raise
        self.host.completed(message)
        return message.payload if result is None else result, current.route

    def call_apart(self, message: Message) -> Any:
        """The next payload, from a handler that is stopped when its item's time is up."""
        if not self.wiring.handler:
            return message.payload
        if not self.host.isolates:
            return loads(dump_payload(self.call(message)[0]))
        result = self._child.call(message, min(self.wiring.timeout, max(self.remaining() - 5, 1)))
        self.host.completed(message)
        return result

    def remaining(self) -> float:
        return float(self.context.get_remaining_time_in_millis()) / 1000

    def has_time_for_an_item(self) -> bool:
        # With no item timeout, the function only hands on, perhaps in a few seconds all told.
        timeout = self.wiring.timeout
        return not timeout or self.remaining() > timeout + HANDOVER_SECONDS

    def receive(self, event: Any) -> Message | None:
        """The message in an invocation; None if it has been sent here again, in a safer form."""
        message = from_invocation(event, self.context.aws_request_id, self.options)
        # Lambda loses a failure record that is too large, so such a payload moves to S3 first.
        exposed = "self" in self.peers and not is_ours(event) and not message.alone
        if exposed and size(dumps(event)) > 2 * HOP_BYTES:
            self.sender.post(self.peers["self"], message)
            return None
        return message

    def open(self, message: Message) -> Message:
        """The message with its payload at hand."""
        if message.hops > MAX_HOPS:
            raise Refused(f"the message has made more than {MAX_HOPS} hops; its route never ends")
        if message.failure:  # a dead letter that was moved back by hand
            message = message._replace(failure={})
        if not message.stored:
            return message
        return message._replace(payload=self.objects.fetch(message.stored), stored="")

    def leave(self, message: Message, payload: Any = None, marker: Marker | None = None) -> Message:
        # The bucket's name tells apart two stacks' components of one name.
        leaving = message.leave(self.wiring.bucket, payload, marker)
        # With no handler here, the attributes have yet to be seen.
        return leaving if self.wiring.handler else leaving._replace(attributes=message.attributes)

    def sibling(self, function: str) -> Target:
        """Another function of this component."""
        this = self.peers["self"]
        name = function_name(self.wiring.component, self.wiring.bucket, function)
        return this._replace(arn=f"{this.arn.rpartition(':')[0]}:{name}")

    def send_on(self, messages: Sequence[Message]) -> None:
        self.sender.send(self.wiring.to, messages)

    def dead_letter(
        self, message: Message, error: str, *, queue: str = "dlq", **failure: Any
    ) -> None:
        self.sender.post(self.peers[queue], self.letter(message, error, **failure))

    def letter(self, message: Message, error: str, **failure: Any) -> Message:
        """A dead letter is the message itself, ready to be sent again, with its cause beside it."""
        where = {"component": self.wiring.component, "function": self.wiring.function}
        return message._replace(
            failure={**where, "error": error, **failure},
            round=message.round + 1,
            attempt=0,
            hops=0,
        )

    def backoff(self, attempts: int) -> int:
        """Seconds to wait after so many failed attempts: doubling, with jitter."""
        ceiling = min(self.wiring.backoff * 2 ** min(attempts - 1, 20), MAX_BACKOFF)
        return math.ceil(ceiling * (1 + self.cloud.chance()) / 2)

    @contextmanager
    def logging(self, message: Message) -> Iterator[dict[str, Any]]:
        """Log one line for the message. The block may change its `outcome`."""
        started = self.cloud.now()
        line: dict[str, Any] = {"outcome": message.marker.kind if message.marker else "ok"}
        try:
            yield line
        except Exception as error:
            line |= failure_fields(error)
            raise
        finally:
            self.log(message, self.cloud.now() - started, line)

    def log(self, message: Message, seconds: float, fields: dict[str, Any]) -> None:
        line = {
            "fanfold": "message",
            "chain": message.chain,
            "id": message.id,
            "component": self.wiring.component,
            "function": self.wiring.function,
            "duration_ms": round(seconds * 1000, 2),
            **fields,
        }
        if message.marker:
            line["marker"] = True
        if message.scopes:
            line["index"] = message.scopes[-1].position
        self.cloud.log(dumps(line))


def failure_fields(error: Exception) -> dict[str, Any]:
    # The type only: an error's text may quote the payload.
    return {"outcome": "failed", "error": describe(error).partition(":")[0]}
