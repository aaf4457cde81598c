"""Lambda's function URLs, in payload format 2.0."""

import base64
import json
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote

from fanfold.contract.limits import SYNC_BYTES
from fanfold_tools.memory.blueprint import Json
from fanfold_tools.memory.services.lambda_ import THROTTLED
from fanfold_tools.mock_engine import ACCOUNT
from fanfold_tools.testing.http import Request, Response

if TYPE_CHECKING:
    from fanfold_tools.memory.account import Account

_JSON = {"content-type": "application/json"}
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/javascript")


def serve(account: "Account", url: Json, request: Request) -> Response:
    """From the test: make a request. Any caller who signs is allowed, since IAM is not enforced."""
    needs_signature = url["authorizationType"] == "AWS_IAM"
    if needs_signature and request.caller is None:
        return _refusal(403, "Forbidden")
    event = _event(request, request.caller if needs_signature else None, account.world.now)
    if len(json.dumps(event, ensure_ascii=False).encode()) > SYNC_BYTES:
        return _refusal(413, f"Request must be smaller than {SYNC_BYTES} bytes")
    function = account.lambda_.function(url["functionName"])
    answer, error = account.world.complete(partial(account.lambda_.run, function, event))
    if error and error["errorType"] == THROTTLED:
        return _refusal(429, "Rate Exceeded.")
    if error or len(json.dumps(answer)) > SYNC_BYTES:
        return Response(502, _JSON, b"Internal Server Error")
    headers = {name.lower(): value for name, value in answer.get("headers", {}).items()}
    return Response(answer["statusCode"], _JSON | headers, answer.get("body", "").encode())


def _refusal(status: int, why: str) -> Response:
    return Response(status, _JSON, json.dumps({"Message": why}).encode())


def _event(request: Request, signer: str | None, now: float) -> Json:
    path, _, query = request.path.partition("?")
    is_text = request.headers.get("content-type", "").lower().startswith(_TEXT_TYPES)
    context: Json = {
        "accountId": ACCOUNT if signer else "anonymous",
        "http": {"method": request.method, "path": unquote(path), "sourceIp": "127.0.0.1"},
        "timeEpoch": int(now * 1000),
    }
    if signer:
        identity = {"accountId": ACCOUNT, "userArn": signer, "cognitoIdentity": None}
        context["authorizer"] = {"iam": identity}
    parameters = parse_qs(query, keep_blank_values=True)
    if_present = {
        "queryStringParameters": {name: ",".join(values) for name, values in parameters.items()},
        "body": (request.body if is_text else base64.b64encode(request.body)).decode(
            errors="replace"
        ),
    }
    return {
        "version": "2.0",
        "rawPath": path,
        "rawQueryString": query,
        "headers": dict(request.headers),
        "requestContext": context,
        "isBase64Encoded": bool(request.body) and not is_text,
        **{name: value for name, value in if_present.items() if value},
    }
