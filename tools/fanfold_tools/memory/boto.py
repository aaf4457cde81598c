"""Answers a handler's own boto3 calls from memory, so that none reaches a real account.

A call is taken only as it is about to leave for AWS. One that moto or a Stubber answers never
gets that far, and one with an endpoint of its own is left alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.endpoint import Endpoint
from botocore.loaders import Loader

from fanfold_tools.memory.client import Call
from fanfold_tools.memory.errors import AwsError

_PARAMETERS = "fanfold_parameters"


class _AboutToLeave(BaseException):
    """This is no Exception, so that botocore does not retry it."""


@cache
def _aws_domains() -> tuple[str, ...]:
    """The endings of AWS's host names, in every partition that botocore knows."""
    partitions = [each["outputs"] for each in Loader().load_data("partitions")["partitions"]]
    suffixes = (each[key] for each in partitions for key in ("dnsSuffix", "dualStackDnsSuffix"))
    return ".aws", *(f".{suffix}" for suffix in suffixes)


@contextmanager
def answered_by(call: Call) -> Iterator[None]:
    # botocore's public hooks would miss the clients that were made before this.
    convert, make, send = (
        BaseClient._convert_to_request_dict,
        BaseClient._make_request,
        Endpoint._send,
    )

    def keep_parameters(client: Any, **arguments: Any) -> Any:
        if "api_params" in arguments and arguments.get("context") is not None:
            arguments["context"][_PARAMETERS] = arguments["api_params"]
        return convert(client, **arguments)

    def send_unless_to_aws(endpoint: Any, request: Any) -> Any:
        if (urlsplit(request.url).hostname or "").endswith(_aws_domains()):
            raise _AboutToLeave
        return send(endpoint, request)

    def make_request(client: Any, operation: Any, request: Any, context: Any) -> Any:
        try:
            return make(client, operation, request, context)
        except _AboutToLeave:
            pass
        service = client.meta.service_model.service_name
        try:
            status, answer = 200, call(service, xform_name(operation.name), context[_PARAMETERS])
        except AwsError as error:
            status, answer = 400, error.response
        metadata = {"HTTPStatusCode": status, "HTTPHeaders": {}, "RetryAttempts": 0}
        return AWSResponse(request["url"], status, {}, None), {
            "ResponseMetadata": metadata
        } | answer

    BaseClient._convert_to_request_dict, BaseClient._make_request = keep_parameters, make_request
    Endpoint._send = send_unless_to_aws
    try:
        yield
    finally:
        BaseClient._convert_to_request_dict, BaseClient._make_request = convert, make
        Endpoint._send = send
