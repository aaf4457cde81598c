"""Fails a call to a stand-in, or to a service that is not emulated, and says why."""

import json
import re
from urllib.parse import unquote_plus
from xml.sax.saxutils import escape

from fanfold_tools.local.gateway.formats import Response
from fanfold_tools.local.gateway.ministack_internals import s3

ERROR_CODE = "NotAvailableLocally"
# By the names under which their requests are signed.
_EMULATED = re.compile(
    "dynamodb|events|iam|kms|lambda|logs|monitoring|s3|scheduler|secretsmanager|sns|sqs|ssm|states"
    "|sts"
)
_SIGNED_FOR = re.compile(r"Credential=[^/]*/\d+/[^/]*/([^/]+)/aws4_request")
_XML_SERVICES = ("cloudfront", "route53", "s3")

explanations: dict[str, str] = {}
"""What to tell the caller, by each ARN, URL or name of a stand-in."""


def signed_for(headers: dict[str, str]) -> str | None:
    found = _SIGNED_FOR.search(headers.get("authorization", ""))
    return found[1] if found else None


def refuse_early(path: str, headers: dict[str, str]) -> Response | None:
    """Refuse the requests that MiniStack would answer before `explain_failure` could."""
    service = signed_for(headers)
    bucket, _, key = path[1:].partition("/")
    if service == "s3" and key and bucket in explanations and not s3._ensure_bucket(bucket):
        return _error(headers, explanations[bucket])
    if service is None or _EMULATED.fullmatch(service):
        return None
    # MiniStack would invent an answer, and a test would pass for no reason.
    return _error(
        headers,
        f"The service {service} is not emulated on this machine, and its resources are only "
        "stand-ins, so the call was not made. To use a server of your own, give the client an "
        "endpoint_url.",
    )


def explain_failure(path: str, headers: dict[str, str], body: bytes) -> Response | None:
    """A better error than "not found", for a failed request that names a stand-in."""
    if not explanations:
        return None
    text = unquote_plus(f"{path} {body[:4096].decode(errors='replace')}")
    for name, explanation in explanations.items():
        if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text):
            return _error(headers, explanation)
    return None


def _error(headers: dict[str, str], message: str) -> Response:
    error = f"<Error><Code>{ERROR_CODE}</Code><Message>{escape(message)}</Message></Error>"
    xml = {"Content-Type": "application/xml"}
    if signed_for(headers) in _XML_SERVICES:
        return 400, xml, error
    if "x-www-form-urlencoded" in headers.get("content-type", ""):
        return 400, xml, f"<Response><Errors>{error}</Errors></Response>"
    answer = json.dumps({"__type": ERROR_CODE, "message": message})
    return 400, {"Content-Type": "application/json", "x-amzn-errortype": ERROR_CODE}, answer
