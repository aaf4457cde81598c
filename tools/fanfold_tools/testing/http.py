"""A request to a component's URL, and its answer."""

import base64
import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from fanfold_tools.mock_engine import ACCOUNT

ROOT = f"arn:aws:iam::{ACCOUNT}:root"
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/javascript")


class Request(NamedTuple):
    method: str
    path: str  # with its query, if it has one
    headers: Mapping[str, str]  # names are in lower case
    body: bytes
    caller: str | None  # the ARN that signs it


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names are in lower case
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def url_event(request: Request, identity: Mapping[str, Any] | None, now: float) -> dict[str, Any]:
    """The request as a function URL passes it on, in payload format 2.0.

    :param identity: What IAM says of the caller, if the URL asks for a signature.
    """
    headers, body = dict(request.headers), request.body
    path, _, query = request.path.partition("?")
    context = {
        "accountId": identity["accountId"] if identity else "anonymous",
        "http": {
            "method": request.method,
            "path": unquote(path),
            "protocol": "HTTP/1.1",
            "sourceIp": "127.0.0.1",
            "userAgent": headers.get("user-agent"),
        },
        "routeKey": "$default",
        "stage": "$default",
        "time": time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(now)),
        "timeEpoch": int(now * 1000),
    }
    is_text = headers.get("content-type", "").lower().startswith(_TEXT_TYPES)
    parameters = parse_qs(query, keep_blank_values=True)
    if_present = {
        "cookies": headers["cookie"].split("; ") if "cookie" in headers else None,
        "queryStringParameters": {name: ",".join(values) for name, values in parameters.items()},
        "body": (body if is_text else base64.b64encode(body)).decode(errors="replace"),
    }
    return {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": path,
        "rawQueryString": query,
        "headers": headers,
        "requestContext": context | ({"authorizer": {"iam": identity}} if identity else {}),
        "isBase64Encoded": bool(body) and not is_text,
        **{name: value for name, value in if_present.items() if value},
    }
