"""Receives Lambda's failure records where a plain DLQ is not enough.

It retries beyond Lambda's two, requeues what only waited too long behind a concurrency limit,
and tells a tolerant `All` of a failure.
"""

from collections.abc import Mapping
from typing import Any

from fanfold.contract.errors import Malformed, Refused, describe_response
from fanfold.contract.message import FAILED, Message
from fanfold.contract.storage import RELAY_KEY
from fanfold.contract.wiring import Target
from fanfold.execution.runtime import Runtime
from fanfold.transport.envelopes import from_invocation
from fanfold.transport.sqs_batch import Batch


def handle(runtime: Runtime, event: Any) -> Any:
    functions = runtime.objects.read(RELAY_KEY)

    def relay(message: Message) -> None:
        if name := message.task.get("retry"):
            retry = message._replace(task=message.task["task"])
            runtime.sender.post(Target(**functions[name]["self"]), retry)
        else:
            name = message.payload["requestContext"]["functionArn"].split(":")[6]
            _decide(runtime, name, functions[name], message.payload)

    return Batch(runtime, relay, ()).consume(event)


def _decide(runtime: Runtime, name: str, function: Mapping[str, Any], record: Any) -> None:
    this, dlq = Target(**function["self"]), Target(**function["dlq"])
    request_id, event = record["requestContext"]["requestId"], record["requestPayload"]
    expired = record["requestContext"]["condition"] == "EventAgeExceeded"
    error = describe_record(record)
    try:
        message = from_invocation(event, request_id, function["options"])
    except Malformed:
        raw = Message(request_id, request_id, event)
        runtime.sender.post(dlq, runtime.letter(raw, error, function=function["name"], raw=True))
        return
    if expired and function["patient"]:
        runtime.sender.post(this, message)
    elif (
        not (expired or error.startswith(Refused.__name__))
        and message.attempt < function["retries"]
    ):
        attempt = message.attempt + 1
        waiting = message._replace(
            attempt=attempt, task={"retry": name, "task": dict(message.task)}
        )
        runtime.sender.post(runtime.peers["queue"], waiting, runtime.backoff(attempt))
    else:
        runtime.sender.post(dlq, runtime.letter(message, error, function=function["name"]))
        if function["tolerant"] and message.scopes and not message.marker:
            # A marker skips the handler, and the function knows the way from there.
            marker = message.mark(FAILED, f"{runtime.wiring.component}.{function['name']}: {error}")
            runtime.sender.post(
                this, Message(message.chain, message.id, scopes=message.scopes, marker=marker)
            )


def describe_record(record: Mapping[str, Any]) -> str:
    """The cause in one of Lambda's failure records."""
    if response := record.get("responsePayload"):
        return describe_response(response)
    return f"{record['requestContext']['condition']}: Lambda gave up on the event"
