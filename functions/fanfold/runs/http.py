"""The function behind an `ff.Http` trigger's URL."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from fanfold.contract.codec import as_payload, digest, dumps, loads
from fanfold.contract.configs import HttpConfig
from fanfold.contract.errors import Refused
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import Payload
from fanfold.contract.limits import KB, MAX_DEPTH, MAX_ID_CHARACTERS, SYNC_BYTES
from fanfold.contract.message import Message
from fanfold.execution.asking import Answerer
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runtime import Runtime
from fanfold.runs.access import RunAccess
from fanfold.runs.idempotency import IdempotencyKeys, KeyReused

Request = Mapping[str, Any]  # the event of a function URL
_RANDOM_DIGITS = 24  # of a chain's 32


class _Refusal(Exception):
    def __init__(self, status: int, why: str, **headers: str) -> None:
        super().__init__(why)
        self.status = status
        self.headers = headers


def start(runtime: Runtime) -> Callable[[Any], Any]:
    return _Endpoint(runtime).respond


class _Endpoint:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._config = runtime.config(HttpConfig)
        [self._target] = runtime.wiring.to
        self._auth = Answerer(runtime, _ask_auth) if runtime.wiring.handler else None

    def respond(self, request: Request) -> dict[str, Any]:
        try:
            return _response(*self._serve(request))
        except _Refusal as refusal:
            return _response(refusal.status, {"error": str(refusal)}, **refusal.headers)
        except Exception as error:
            # Its text may name resources or quote a payload, so only its kind is even logged.
            self._runtime.cloud.log(dumps({"fanfold": "request", "error": Failure.of(error).kind}))
            return _response(503, {"error": "The request could not be served. Try it again."})

    def _serve(self, request: Request) -> tuple[int, Any]:
        method, path = request["requestContext"]["http"]["method"], request["rawPath"]
        sent = request.get("body") or ""
        body = base64.b64decode(sent) if request.get("isBase64Encoded") else sent.encode()
        if not self._admits(request, method, path, body):
            raise _Refusal(403, "Forbidden")
        # The URL ends with a slash, and a caller may well add another.
        if path := path.lstrip("/"):
            return 200, self._run(method, path)
        _require(method, "POST")
        if not self._config.is_enabled:
            raise _Refusal(503, "This trigger is switched off.")
        return 202, {"chain": self._start_run(request, _payload_in(body))}

    def _admits(self, request: Request, method: str, path: str, body: bytes) -> bool:
        if self._config.auth == "iam":
            # Lambda checks the signature, except while a deploy is changing the URL's auth type.
            return bool(_signer(request))
        if self._auth is None:
            return self._config.auth == "none"
        asked = {
            "method": method,
            "path": path,
            "headers": _headers(request),
            "body": body.decode(errors="surrogateescape"),
        }
        name = self._runtime.context.aws_request_id
        answer = self._auth.answer(Message(name, name, Payload(asked)))
        # A failure is logged, and whoever is not admitted learns nothing.
        return isinstance(answer, Message) and answer.payload is True

    def _start_run(self, request: Request, payload: Any) -> str:
        runtime = self._runtime

        def send(chain: str) -> None:
            message, started = Message(chain, chain, Payload(payload)), runtime.cloud.now()
            try:
                runtime.sender.start(self._target, message)
            except Refused as error:
                raise _Refusal(422, re.sub(r"arn:\S+", "the component", str(error))) from None
            runtime.log(message, runtime.cloud.now() - started, outcome="ok")

        key = _headers(request).get("idempotency-key")
        chain = self._chain_from(runtime.cloud.token())
        if not (key and self._target.runs):
            send(chain)
            return chain
        if len(key) > MAX_ID_CHARACTERS:
            raise _Refusal(400, f"An Idempotency-Key has at most {MAX_ID_CHARACTERS:,} characters.")
        keys = IdempotencyKeys(runtime.cloud, self._target)
        try:
            return keys.send_once([_signer(request), key], digest(payload), chain, send)
        except KeyReused:
            raise _Refusal(409, "That Idempotency-Key was used with another body.") from None

    def _chain_from(self, random: str) -> str:
        """It ends in a checksum, by which this URL can tell the chains that it made."""
        start = random[:_RANDOM_DIGITS]
        return start + digest(start, self._target.bucket)[_RANDOM_DIGITS:]

    def _run(self, method: str, path: str) -> dict[str, Any]:
        if not path.startswith("runs/"):
            raise _Refusal(404, "There is nothing at that path. POST to the URL itself.")
        if not self._target.runs:
            raise _Refusal(404, "No runs are kept, because the component leads to no ff.Runs.")
        _require(method, "GET")
        chain = unquote(path.removeprefix("runs/"))
        try:
            # Anyone may ask an open URL, and a chain that was made elsewhere could be guessed.
            if self._config.auth == "none" and chain != self._chain_from(chain):
                raise LookupError
            run = RunAccess(self._runtime.cloud, self._target).get(chain)._asdict()
        except LookupError:
            raise _Refusal(404, "No run has that chain, or it is no longer kept.") from None
        # Lambda's limit is on the response as JSON, in which the body's quotes are escaped.
        if len(json.dumps(dumps(run))) > SYNC_BYTES - 64 * KB:
            note = "The result is too large for a response. Read it with fanfold.get_run."
            return {**run, "result": None, "error": note}
        return run


def _ask_auth(messages: Sequence[Message], call: Call) -> list[Outcome]:
    [message] = messages
    return [message.finished(call(message.payload) is True)]


def _headers(request: Request) -> dict[str, str]:
    """Lambda gives the cookies apart from the other headers."""
    cookies = {"cookie": "; ".join(request["cookies"])} if request.get("cookies") else {}
    return {**cookies, **(request.get("headers") or {})}


def _signer(request: Request) -> str:
    """The ARN of the IAM user, or of the role's session, that signed the request."""
    iam = (request["requestContext"].get("authorizer") or {}).get("iam")
    return str(iam["userArn"]) if iam else ""


def _require(method: str, allowed: str) -> None:
    if method != allowed:
        raise _Refusal(405, f"That path takes only {allowed}.", allow=allowed)


def _payload_in(body: bytes) -> Any:
    try:
        return as_payload(loads(body.decode("utf-8-sig")))
    except Refused as error:
        raise _Refusal(400, f"The body cannot be used: {error}.") from None
    except RecursionError:
        raise _Refusal(400, f"The body is nested more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise _Refusal(400, f"The body must be JSON in UTF-8: {error}.") from None


def _response(status: int, body: Any, **more_headers: str) -> dict[str, Any]:
    headers = {
        **more_headers,
        "content-type": "application/json",
        "x-content-type-options": "nosniff",
        "cache-control": "no-store",
    }
    return {"statusCode": status, "headers": headers, "body": dumps(body)}
