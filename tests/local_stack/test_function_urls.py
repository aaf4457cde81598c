import base64
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pulumi
import pulumi_aws as aws
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from fanfold_tools import local_stack
from fanfold_tools.local import ACCOUNT
from fanfold_tools.local.connection import SECRET
from local_stack.lab import allow, policy, probe

JSON = {"Content-Type": "application/json"}
VIA_URL = {"Bool": {"lambda:InvokedViaFunctionUrl": "true"}}
SIGNED = {"StringEquals": {"lambda:FunctionUrlAuthType": "AWS_IAM"}}


def program():
    cors = {"allow_origins": ["https://shop.example"], "allow_methods": ["POST"], "max_age": 60}
    for name, auth in (("public", "NONE"), ("closed", "NONE"), ("private", "AWS_IAM")):
        function = probe(name, handler="probe.web")
        made = aws.lambda_.FunctionUrl(
            name, function_name=function.name, authorization_type=auth, cors=cors
        )
        pulumi.export(f"{name}-url", made.function_url)
    by_url = allow("lambda:InvokeFunctionUrl", function.arn, Condition=SIGNED)
    by_invoke = allow("lambda:InvokeFunction", function.arn, Condition=VIA_URL)
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": ACCOUNT}}
    for name, grants in {
        "both": [by_url, by_invoke],
        "url": [by_url],
        "invoke": [by_invoke],
    }.items():
        caller = aws.iam.Role(f"caller-{name}", assume_role_policy=policy(trust))
        aws.iam.RolePolicy(f"caller-{name}", role=caller.name, policy=policy(*grants))
        pulumi.export(name, caller.arn)


@pytest.fixture(scope="module")
def stack():
    with local_stack(program) as stack:
        yield stack


def assumed(stack, name):
    keys = stack.client("sts").assume_role(RoleArn=stack.outputs[name], RoleSessionName="ann")
    return Credentials(
        *map(keys["Credentials"].get, ["AccessKeyId", "SecretAccessKey", "SessionToken"])
    )


def fetch(stack, name, path="", body=b"", headers=None, method="POST", keys=None, signed=None):
    url = stack.outputs[f"{name}-url"] + path
    request = AWSRequest(method, url, headers, body if signed is None else signed)
    if keys:
        SigV4Auth(keys, "lambda", "us-east-1").add_auth(request)
    assert urlsplit(url).hostname == "127.0.0.1"
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, f"/{path}", body, dict(request.headers))
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def test_a_request_arrives_in_payload_format_2(stack):
    headers = JSON | {"Cookie": "a=1; b=2", "X-Signature": "abc"}
    status, answered, body = fetch(stack, "public", "a%20b?n=1&n=2", '{"é": 1}'.encode(), headers)
    event = json.loads(body)
    assert (status, answered["content-type"]) == (200, "application/json")
    assert (event["version"], event["rawPath"], event["rawQueryString"]) == (
        "2.0",
        "/a%20b",
        "n=1&n=2",
    )
    assert (event["queryStringParameters"], event["cookies"]) == ({"n": "1,2"}, ["a=1", "b=2"])
    assert (event["body"], event["isBase64Encoded"]) == ('{"é": 1}', False)
    assert event["headers"]["x-signature"] == "abc"
    context = event["requestContext"]
    assert (context["http"]["method"], context["accountId"]) == ("POST", "anonymous")
    assert context["requestId"] == answered["x-amzn-requestid"]


def test_a_form_or_bytes_arrive_in_base64_and_no_body_is_left_out(stack):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    event = json.loads(fetch(stack, "public", body=b"a=\xff", headers=form)[2])
    assert (base64.b64decode(event["body"]), event["isBase64Encoded"]) == (b"a=\xff", True)
    assert "body" not in json.loads(fetch(stack, "public", method="GET")[2])


def test_the_function_chooses_the_response_and_its_error_is_a_502(stack):
    wanted = {
        "statusCode": 202,
        "headers": {"Content-Type": "image/png"},
        "cookies": ["a=1", "b=2"],
        "body": "/w==",
        "isBase64Encoded": True,
    }
    status, headers, body = fetch(stack, "public", "answer", json.dumps(wanted), JSON)
    assert (status, headers.get_all("content-type"), body) == (202, ["image/png"], b"\xff")
    assert headers.get_all("set-cookie") == ["a=1", "b=2"]
    assert fetch(stack, "public", "fail")[::2] == (502, b"Internal Server Error")


def test_a_request_holds_six_megabytes_once_it_is_an_event(stack):
    five = b"x" * 5 * 2**20
    assert json.loads(fetch(stack, "public", "size", five, JSON)[2]) == {"size": len(five)}
    assert fetch(stack, "public", "size", five)[0] == 413  # base64 adds a third
    assert fetch(stack, "public", "size", b"x" * 7 * 2**20, JSON)[0] == 413


def test_a_preflight_is_answered_without_the_function(stack):
    origin = {"Origin": "https://shop.example"}
    status, headers, body = fetch(stack, "private", headers=origin, method="OPTIONS")
    assert (status, headers["access-control-allow-origin"], body) == (200, origin["Origin"], b"")


def test_a_public_url_still_needs_its_resource_policy(stack):
    assert fetch(stack, "closed")[0] == 200
    stack.client("lambda").remove_permission(
        FunctionName=stack.outputs["closed"], StatementId="FunctionURLAllowInvokeAction"
    )
    assert fetch(stack, "closed")[0] == 403


def test_a_signed_caller_needs_both_permissions(stack):
    status, _, body = fetch(stack, "private", "runs/a?b=c", b"1", keys=assumed(stack, "both"))
    caller = json.loads(body)["requestContext"]["authorizer"]["iam"]
    assert (status, caller["accountId"]) == (200, ACCOUNT)
    assert caller["userArn"].endswith(f"{stack.outputs['both'].rpartition('/')[2]}/ann")
    assert fetch(stack, "private", keys=Credentials(ACCOUNT, SECRET))[0] == 200
    for name in ("url", "invoke"):
        assert fetch(stack, "private", keys=assumed(stack, name))[0] == 403


def test_a_missing_or_wrong_signature_is_forbidden(stack):
    keys = assumed(stack, "both")
    assert fetch(stack, "private")[::2] == (403, b'{"Message": "Forbidden"}')
    assert fetch(stack, "private", body=b"2", signed=b"1", keys=keys)[0] == 403
    assert fetch(stack, "private", keys=Credentials(keys.access_key, "no", keys.token))[0] == 403
    assert fetch(stack, "private", keys=Credentials("AKIAUNKNOWN", "no"))[0] == 403
