"""Gives a retry from the AWS provider the answer that its first attempt earned.

When an answer comes as fast as it does on loopback, Go's SDK sometimes drops the connection and
asks again. A second CreateRole would fail, and a second mapping would be left behind.
"""

from collections import OrderedDict
from typing import Any

from fanfold_tools.local.gateway.formats import Json
from fanfold_tools.local.gateway.listening import headers_of
from fanfold_tools.local.gateway.ministack_internals import app

KEPT = 5000

_answers: OrderedDict[str, list[Json]] = OrderedDict()


def replaying(application: Any) -> Any:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        headers = headers_of(scope) if scope["type"] == "http" else {}
        call = headers.get("amz-sdk-invocation-id")
        if not (call and "aws-sdk-go" in headers.get("user-agent", "")) or scope["method"] == "GET":
            await application(scope, receive, send)
            return
        answer = _answers.get(call, [])

        async def record(message: Json) -> None:
            answer.append(message)

        if answer:
            await app._read_request_body(receive, scope["method"], headers)
        else:
            await application(scope, receive, record)
        if answer[0]["status"] < 400:
            _answers[call] = answer
            if len(_answers) > KEPT:
                _answers.popitem(last=False)
        for message in answer:
            await send(message)

    return serve
