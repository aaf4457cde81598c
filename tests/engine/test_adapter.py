"""What `pulumi-resource-aws` passes on, and what it refuses."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pulumi
import pulumi_aws as aws
import pytest
from pulumi.automation import CommandError

from aws_adapter import Refused, loopback

SECRET = "hunter2"
LAMBDA = {"Service": "lambda.amazonaws.com"}
STATEMENT = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": LAMBDA}
TRUST = json.dumps({"Version": "2012-10-17", "Statement": [STATEMENT]})


@pytest.mark.parametrize("url", ["http://127.0.0.1:4566", "http://127.0.0.1:1/", "http://[::1]:80"])
def test_an_endpoint_on_loopback_is_accepted(url):
    assert loopback.endpoint_of({"AWS_ENDPOINT_URL": url}) == url.rstrip("/")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:4566",
        "http://192.0.2.1:4566",
        "https://aws.example",
        "http://127.0.0.1.example",
        "http://127.0.0.1@aws.example",
        "http://aws.example/127.0.0.1",
        "http://[::1",
    ],
)
def test_any_other_endpoint_is_refused(url):
    with pytest.raises(Refused, match="only to an emulator on loopback"):
        loopback.provider_environment({"AWS_ENDPOINT_URL": url})


def test_the_users_own_aws_settings_do_not_reach_the_provider():
    theirs = dict.fromkeys(["AWS_PROFILE", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL_S3"], "mine")
    given = loopback.provider_environment(theirs | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    assert "mine" not in given.values()


@pytest.mark.parametrize("key", ["endpoints", "profile", "assumeRoles", "httpProxy", "accessKey"])
def test_a_setting_that_could_lead_elsewhere_is_refused(key):
    with pytest.raises(Refused, match=f"does not take aws:{key}"):
        loopback.provider_config({"region": "us-east-1", key: "x"})


def test_an_unknown_type_or_key_is_refused(engine):
    stack = engine.stack(lambda: aws.kinesis.Stream("clicks"))
    with pytest.raises(CommandError, match="does not know aws:kinesis/stream:Stream"):
        stack.preview()

    stack.program = lambda: aws.dynamodb.Table("rows", ttl={"colour": "red"})
    with pytest.raises(CommandError, match=r"does not know aws:dynamodb/table:Table\.ttl\.colour"):
        stack.preview()


def test_edits_aliases_secrets_look_ups_and_drift_pass_through(engine):
    engine.client("ssm", "eu-west-1").put_parameter(Name="/theirs", Value="found", Type="String")
    theirs = engine.client("sns").create_topic(Name="theirs")["TopicArn"]

    def program(*, topic="news", code="one", fifo=False, group_class="STANDARD"):
        ireland = aws.Provider("ireland", region="eu-west-1", default_tags={"tags": {"team": "a"}})
        there = pulumi.ResourceOptions(provider=ireland, aliases=[pulumi.Alias(name="news")])
        news = aws.sns.Topic(topic, opts=there)
        aws.sns.Topic("ordered", fifo_topic=fifo)
        aws.cloudwatch.LogGroup("fixed", name="fixed", log_group_class=group_class)
        function = aws.lambda_.Function(
            "function",
            role=aws.iam.Role("role", assume_role_policy=TRUST).arn,
            runtime="python3.13",
            handler="main.run",
            code=pulumi.AssetArchive({"main.py": pulumi.StringAsset(f"run = lambda *_: {code!r}")}),
            environment={"variables": {"TOKEN": pulumi.Output.secret(SECRET), "NEWS": news.arn}},
        )
        found = aws.ssm.get_parameter("/theirs", opts=pulumi.InvokeOptions(provider=ireland))
        pulumi.export("found", found.value)
        pulumi.export("read", aws.sns.Topic.get("theirs", theirs).name)
        pulumi.export("tags", news.tags_all)
        pulumi.export("news", news.arn)
        pulumi.export("function", function.name)
        pulumi.export("token", function.environment.variables["TOKEN"])

    def run():
        answer = engine.client("lambda").invoke(FunctionName=outputs["function"])
        return json.load(answer["Payload"])

    stack = engine.stack(program)
    assert stack.preview() == stack.up()
    outputs = stack.outputs
    assert (outputs["found"], outputs["read"], outputs["tags"]) == (
        "found",
        "theirs",
        {"team": "a"},
    )
    assert outputs["news"].startswith("arn:aws:sns:eu-west-1:123456789012:news-")
    assert (run(), outputs["token"]) == ("one", SECRET)
    assert SECRET not in stack.cli("stack", "export")

    stack.program = lambda: program(
        topic="renamed", code="two", fifo=True, group_class="INFREQUENT_ACCESS"
    )
    changes = stack.up()
    assert {name: keys for op, _, name, keys in changes if op == "update"}.keys() == {"function"}
    assert {name for op, _, name, _ in changes if op == "replace"} == {"ordered", "fixed"}
    assert (run(), stack.outputs) == ("two", outputs)
    assert any(each["id"].endswith(".fifo") for each in stack.resources(":Topic"))
    assert engine.client("logs").describe_log_groups(logGroupNamePrefix="fixed")["logGroups"]

    engine.client("lambda").update_function_configuration(
        FunctionName=outputs["function"], Timeout=77
    )
    stack.refresh()
    assert SECRET not in stack.cli("stack", "export")
    [(operation, _, name, keys)] = stack.preview()
    assert (operation, name) == ("update", "function")
    assert "timeout" in keys


def test_the_emulator_does_not_repeat_a_call_that_the_provider_retries(engine):
    def create_role(call):
        scope = "123456789012/20260101/us-east-1/iam/aws4_request"
        form = {"Action": "CreateRole", "RoleName": "once", "AssumeRolePolicyDocument": TRUST}
        headers = {
            "Amz-Sdk-Invocation-Id": call,
            "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}",
            "Content-Type": "application/x-www-form-urlencoded",
            "User-Agent": "aws-sdk-go-v2/1",
        }
        with closing(HTTPConnection("127.0.0.1", engine.emulator.port)) as connection:
            connection.request("POST", "/", urlencode(form), headers)
            return connection.getresponse().status

    assert [create_role(call) for call in ("first", "first", "second")] == [200, 200, 409]
