"""A reducer's own function. It reads the table's stream, and a queue of messages and timers.

In an `All` it is also the relay of the handler, whose retries wait in the same queue.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.aws.table import read_row
from fanfold.contract.configs import JoinConfig
from fanfold.contract.failure import Failure
from fanfold.contract.message import Message
from fanfold.delivery.broadcasts import as_plain
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work, each_alone
from fanfold.reducer.indexed import IndexedGroups
from fanfold.reducer.keyed import KeyedGroups
from fanfold.steps.relay import Relay, as_relays
from fanfold.transport.join_table import JoinTable
from fanfold.transport.services import Failures


def start(runtime: Runtime) -> Callable[[Any], Any]:
    join = Join(runtime)
    joining, relaying = Runner(join), Runner(Relay(runtime))

    def consume(records: Sequence[Any]) -> Any:
        relays = [as_relays(record) for record in records]
        own = [record for record, other in zip(records, relays, strict=True) if not other]
        # The relay's work is quick, so it goes first.
        shares = (relaying, [each for each in relays if each]), (joining, own)
        answers = [SqsBatch(runner).consume({"Records": its}) for runner, its in shares if its]
        return {"batchItemFailures": [each for a in answers for each in a["batchItemFailures"]]}

    def handle(event: Any) -> Any:
        if event["Records"][0]["eventSource"] != "aws:dynamodb":
            return consume(event["Records"])
        rows = [read_row(record["dynamodb"]["NewImage"]) for record in event["Records"]]
        return join.groups.notice(rows)

    return handle


class Join(Work):
    is_cancellable = False  # a group looks at its run by itself

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._config = runtime.config(JoinConfig)
        self.groups = (IndexedGroups if self._config.strategy == "all" else KeyedGroups)(runtime)

    def admit(self, message: Message) -> Message:
        return as_plain(self.runtime, message, self._config.fanouts)

    def produce_without_handler(self, message: Message) -> Message:
        if message.is_task:
            self.groups.perform(message.body)
        return message

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        """Write the messages that fit a group to the table."""
        failures: Failures = {}
        arrivals = {number: each for number, each in enumerate(finished) if not each.is_task}
        rest = JoinTable(self.runtime.cloud, self.groups.heads.queue).write(arrivals, failures)
        numbers = list(rest)
        refused = each_alone(self._without_group, list(rest.values()))
        return failures | {numbers[place]: error for place, error in refused.items()}

    def _without_group(self, message: Message) -> None:
        groups = self.groups
        if message.signal:
            # It stands for a whole inner fan-out, and is meant for an outer `All`.
            passing = message.afresh().within(message.scopes[:-1])
            self.runtime.sender.send(groups.heads.handler, passing)
        elif self._config.strategy == "all":
            why = (
                "ff.All gathers only the items of a SprayFanout or a Parallel. "
                "Send the message to that component, or use ff.Count, ff.Window or ff.When."
            )
            # Its redrive comes back to this function, which must be the one to tell its run.
            groups.unmatched.set_aside(message, failure := Failure("NoGroup", why))
            self.failures.tell_run(message, failure)
        else:
            why = f"group_by={groups.heads.queue.group_by!r} finds nothing in the payload"
            groups.unmatched.set_aside(message, Failure("NoGroup", why))
