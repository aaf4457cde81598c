"""Lambda's record of an asynchronous invocation that failed or never ran."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from fanfold.contract.configs import StepConfig
from fanfold.contract.failure import Failure
from fanfold.contract.formats import is_ours
from fanfold.contract.message import Message
from fanfold.execution.runtime import Runtime
from fanfold.transport.envelopes import from_invocation

STOPPED = Failure(
    "ZeroReservedConcurrency",
    "the function's reserved concurrency is 0. To hold work for longer, use `fanfold pause`",
    is_throttle=True,
)
# The field that a pause adds to a record. The event itself stays as it came.
_PAUSE_NOTE = "fanfoldPaused"


def is_failure_record(body: Any) -> bool:
    match body:
        case {"requestContext": {"functionArn": _}, "requestPayload": _}:
            return not is_ours(body)
    return False


def failure_in(record: Mapping[str, Any]) -> Failure:
    if response := record.get("responsePayload"):
        return Failure.from_lambda(response)
    condition = record["requestContext"]["condition"]
    if condition == STOPPED.kind:
        return STOPPED
    return Failure(condition, "Lambda gave up on the event", condition == "EventAgeExceeded")


def function_in(record: Mapping[str, Any]) -> str:
    return str(record["requestContext"]["functionArn"].split(":")[6])


def message_in(record: Mapping[str, Any], config: StepConfig) -> Message:
    """The event as a function with that config reads it, with its date and what a pause noted."""
    request_id = record["requestContext"]["requestId"]
    message = from_invocation(record["requestPayload"], request_id, config)
    match record.get(_PAUSE_NOTE):
        case [str(message_id), int(generation), int(began)]:
            return message._replace(id=message_id, generation=generation, began=began)
    failed_at = record.get("timestamp")
    return message.dated(datetime.fromisoformat(failed_at).timestamp()) if failed_at else message


def for_a_pause(runtime: Runtime, record: Mapping[str, Any], message: Message) -> dict[str, Any]:
    """The record with the run of its `message`, since the pause may outlast that run's row."""
    message = runtime.runs.tied_to_its_run(message)
    return {**record, _PAUSE_NOTE: [message.id, message.generation, message.began]}
