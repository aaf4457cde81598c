"""Stands between MiniStack's IAM check and its services: limits, the bill, and Invoke."""

import json
import math
import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import parse_qs, unquote

from fanfold.contract.limits import KB, MB, SYNC_BYTES
from fanfold_tools.local import DEPLOYER
from fanfold_tools.local.gateway import stand_ins
from fanfold_tools.local.gateway.billing import bill
from fanfold_tools.local.gateway.delivery import check_payload, enqueue
from fanfold_tools.local.gateway.formats import Json, Refused, Response
from fanfold_tools.local.gateway.functions import pool, supplied
from fanfold_tools.local.gateway.mappings import polling
from fanfold_tools.local.gateway.ministack_internals import (
    app,
    dynamodb_streams,
    iam,
    iam_actions,
    iam_evaluator,
    lambda_svc,
    responses,
    s3,
    scheduler,
    sns,
)
from fanfold_tools.local.gateway.services import events, validation
from fanfold_tools.local.gateway.work import lineage, on_loop
from fanfold_tools.testing.aws_rules import compact, event_size, message_size

Handler = Callable[..., Awaitable[Response]]

_extract_iam_action = iam_actions.extract_iam_action
_extract_resource_arn = iam_actions.extract_resource_arn

SIZE_LIMITS = {
    "events:PutEvents": ("the events", MB, "ValidationException"),
    "iam:PutRolePolicy": ("the role's inline policies", 10 * KB, "LimitExceeded"),
    "lambda:CreateFunction": ("the environment", 4 * KB, "InvalidParameterValueException"),
    "sns:PublishBatch": ("the batch", 256 * KB, "BatchRequestTooLong"),
    "sqs:SendMessageBatch": ("the batch", MB, "BatchRequestTooLong"),
    "states:StartExecution": ("the input", 256 * KB, "ValidationException"),
}


@dataclass
class Request:
    service: str
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    query: dict[str, list[str]]

    @cached_property
    def json(self) -> Json:
        return dict(json.loads(self.body or b"{}"))

    @cached_property
    def form(self) -> dict[str, list[str]]:
        return parse_qs(self.body.decode(errors="replace"))

    @cached_property
    def operation(self) -> str:
        if target := self.headers.get("x-amz-target"):
            name = target.rpartition(".")[2]
        elif self.service in ("sns", "iam", "sts"):
            name = self.form.get("Action", ["Unknown"])[0]
        else:
            parts = self.service, self.method, self.path, self.headers, self.body, self.query
            return str(iam_actions.extract_iam_action(*parts) or f"{self.service}:Unknown")
        return f"{'cloudwatch' if self.service == 'monitoring' else self.service}:{name}"

    def size(self) -> int:
        """The bytes by which the request is limited and billed."""
        match self.operation:
            case "sqs:SendMessage" | "sqs:SendMessageBatch":
                return sum(
                    message_size(each.get("MessageBody", ""), each.get("MessageAttributes"))
                    for each in self.json.get("Entries", [self.json])
                )
            case "sns:Publish" | "sns:PublishBatch":
                counted = re.compile(r"(^|\.)(Message|Name|DataType|StringValue|BinaryValue)$")
                return sum(len(v[0].encode()) for k, v in self.form.items() if counted.search(k))
            case "events:PutEvents":
                return sum(map(event_size, self.json["Entries"]))
            case "lambda:CreateFunction":
                variables = self.json.get("Environment", {}).get("Variables", {})
                text = compact(variables)
                return len(text.encode())
            case "iam:PutRolePolicy":
                form = {key: values[0] for key, values in self.form.items()}
                policies = iam._roles.get(form["RoleName"], {}).get("InlinePolicies", {})
                policies = policies | {form["PolicyName"]: form["PolicyDocument"]}
                return len(re.sub(r"\s", "", "".join(policies.values())))
            case "states:StartExecution":
                return len(self.json.get("input", "").encode())
        return 0

    def may(self, action: str, resource: str, keys: Json) -> bool:
        caller = app.extract_access_key_id(self.headers, self.query)
        service = action.partition(":")[0]
        return not iam_evaluator.enforce(
            caller, action, service, responses.get_region(), resource, keys
        )

    async def to(self, handler: Handler) -> Response:
        return await handler(self.method, self.path, self.headers, self.body, self.query)


def install() -> None:
    for service, handler in app.SERVICE_HANDLERS.items():
        app.SERVICE_HANDLERS[service] = partial(_handle, service, handler)
    iam_actions.extract_iam_action = _iam_action
    iam_actions.extract_resource_arn = _iam_resource
    lambda_svc._ensure_poller = lambda: None
    lambda_svc._LAMBDA_STATE_TRANSITION_DELAY = 0
    lambda_svc.invoke_async_with_retry = on_loop(
        lambda function, event: enqueue(function, json.dumps(event).encode())
    )
    # It would parse each service's whole model, only to respell a Content-Type that no SDK reads.
    responses._service_model = lambda service: None
    # On AWS every request comes over TLS, and policies may insist on it.
    app.pin_request_origin = lambda address, _: iam_evaluator.pin_request_origin(address, True)
    iam_evaluator.pin_request_origin("127.0.0.1", True)


def _iam_action(service: str, *parts: Any) -> Any:
    """A batch needs the permission of its single form: IAM has no sqs:SendMessageBatch."""
    action = _extract_iam_action(service, *parts)
    return action.removesuffix("Batch") if action and service in ("sqs", "sns") else action


def _iam_resource(service: str, *parts: Any) -> Any:
    """MiniStack finds no resource in a read of a stream, or the wrong one of a bus or schedule."""
    request = Request(service, *parts[:5])
    if request.headers.get("x-amz-target", "").startswith("DynamoDBStreams"):
        position = dynamodb_streams._decode_iterator(request.json.get("ShardIterator", "")) or {}
        return request.json.get("StreamArn") or position.get("arn", "*")
    if service == "events" and request.operation == "events:DescribeEventBus":
        return events.bus_arn(request.json.get("Name", "default"))
    if service != "scheduler" or not request.path.startswith("/schedules/"):
        return _extract_resource_arn(service, *parts)
    group = request.json.get("GroupName") or request.query.get("groupName", ["default"])[0]
    return scheduler._schedule_arn(group, unquote(request.path.rpartition("/")[2]))


async def _handle(service: str, handler: Handler, *parts: Any) -> Response:
    request = Request(service, *parts)
    response = await _serve(request, handler)
    if response[0] >= 400:
        return stand_ins.explain_failure(request.path, request.headers, request.body) or response
    return response


async def _serve(request: Request, handler: Handler) -> Response:
    service = request.service
    lineage.set(unquote(request.headers.get("x-amzn-trace-id", "")))
    try:
        if service == "lambda" and request.path.endswith("/invocations"):
            return await _invoke(request)
        size = request.size()
        _check(request, size)
    except Refused as error:
        if service in ("sns", "iam"):  # these answer in XML
            refusal: Response = sns._error(error.code, str(error), error.status)
            return refusal
        headers = {"Content-Type": "application/json", "x-amzn-errortype": error.code}
        return error.status, headers, json.dumps({"__type": error.code, "message": str(error)})

    if service == "lambda":
        # MiniStack takes a function whose name starts with "url" for a function URL.
        as_arn = f"arn:aws:lambda:{responses.get_region()}:{responses.get_account_id()}:function:"
        request.path = request.path.replace("/functions/url", f"/functions/{as_arn}url")
    if DEPLOYER in request.headers.get("user-agent", ""):
        return await request.to(handler)
    if request.operation == "events:PutEvents":
        for entry in request.json["Entries"]:
            bill(request.operation, event_size(entry))
    else:
        bill(request.operation, size if service in ("sqs", "sns") else 1)
    response = await request.to(handler)
    if request.operation == "s3:GetObject" and response[0] == 404:
        # S3 tells only those who may list a bucket that a key is not in it.
        bucket = f"arn:aws:s3:::{request.path.split('/')[1]}"
        if not request.may("s3:ListBucket", bucket, {}):
            denied: Response = s3._error("AccessDenied", "Not allowed to call s3:ListBucket.", 403)
            return denied[0], denied[1], b"" if request.method == "HEAD" else denied[2]
    return response


def _check(request: Request, size: int) -> None:
    what, limit, code = SIZE_LIMITS.get(request.operation, ("", math.inf, ""))
    if size > limit:
        raise Refused(code, f"Too large: {what}, at {size} bytes. The limit is {limit}.")
    if request.operation in ("sns:Publish", "sns:PublishBatch"):
        validation.check_attributes(request.form)
    elif request.operation == "events:PutEvents":
        validation.check_events(request.json["Entries"])
    elif request.operation == "events:DescribeEventBus":
        name = events.own_bus_name(request.json.get("Name", "default"))
        request.body = json.dumps({"Name": name}).encode()
    elif request.operation == "lambda:CreateEventSourceMapping":
        polling.check_new(request.json)
        request.body = json.dumps(request.json).encode()
    elif request.operation in ("scheduler:CreateSchedule", "scheduler:UpdateSchedule"):
        role = request.json["Target"]["RoleArn"]
        if not request.may(
            "iam:PassRole", role, {"iam:PassedToService": "scheduler.amazonaws.com"}
        ):
            message = f"The caller is not authorized to perform: iam:PassRole on resource: {role}"
            raise Refused("AccessDeniedException", message, 403)
        events.check_schedule(unquote(request.path.rpartition("/")[2]), request.json)


async def _invoke(request: Request) -> Response:
    # No version or alias is made here, so each stands for the function's latest code.
    reference = unquote(request.path.split("/")[3])
    find = partial(pool.find, ":".join(reference.split(":")[:7]))
    payload, context = request.body or b"{}", request.headers.get("x-amz-client-context", "")
    match request.headers.get("x-amz-invocation-type"):
        case "DryRun":
            find()
            return 204, {}, b""
        case "Event":
            return 202, {"X-Fanfold-Request-Id": enqueue(find(), payload)}, b""
    check_payload(payload, SYNC_BYTES)
    request_id = str(uuid.uuid4())
    if not supplied.names.isdisjoint(reference.split(":")[6:7]):
        outcome = await supplied.invoke(reference, payload, context)
    else:
        outcome = await pool.run_now(find(), payload, request_id, context)
    headers = {
        "Content-Type": "application/json",
        "X-Amz-Executed-Version": "$LATEST",
        "X-Fanfold-Request-Id": request_id,
    }
    if outcome.failed:
        headers["X-Amz-Function-Error"] = "Unhandled"
    return 200, headers, outcome.payload
