import json
import time

import pulumi
import pulumi_aws as aws
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from fanfold_tools import local_stack
from local_stack.lab import allow, bodies, call, cast, most_at_once, probe, queue, visits


def program():
    failures = queue("failures")

    def reporting(name, retries, *statements, **options):
        aws.lambda_.FunctionEventInvokeConfig(
            name,
            function_name=probe(name, *statements, **options).name,
            maximum_retry_attempts=retries,
            destination_config={"on_failure": {"destination": failures.arn}},
        )

    reporting("plain", 2)
    reporting("single", 0, reserved_concurrent_executions=1)
    reporting("off", 0, reserved_concurrent_executions=0)
    reporting("hasty", 0, timeout=1)
    reporting("denied", 0, allow("s3:GetObject"))
    pulumi.export("bucket", aws.s3.Bucket("bucket").bucket)
    aws.lambda_.FunctionRecursionConfig(
        "looping", function_name=probe("looping").name, recursive_loop="Allow"
    )
    files = {"python/extra.py": pulumi.StringAsset("")}
    layer = aws.lambda_.LayerVersion("layer", layer_name="extra", code=pulumi.AssetArchive(files))
    probe("layered", layers=[layer.arn])
    probe("broken", handler="absent.handle")


@pytest.fixture(scope="module")
def shared():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "the-users-own")
        patch.setenv("AWS_PROFILE", "not-a-profile")
        with local_stack(program) as stack:
            patch.undo()
            yield stack


def test_retries_share_a_request_id_and_end_in_a_record_shaped_as_on_aws(stack):
    request_id = cast(stack, "plain", {"fail": "no"})
    assert [visit["id"] for visit in visits(stack, "plain")] == [request_id] * 3
    [record] = bodies(stack, "failures")
    arn = f"arn:aws:lambda:us-east-1:123456789012:function:{stack.outputs['plain']}:$LATEST"
    assert record["requestContext"] == {
        "requestId": request_id,
        "functionArn": arn,
        "condition": "RetriesExhausted",
        "approximateInvokeCount": 3,
    }
    assert record["requestPayload"] == {"fail": "no"}
    assert record["responsePayload"]["errorType"] == "ValueError"
    assert record["responsePayload"]["errorMessage"] == "no"


@pytest.mark.parametrize(
    ("event", "error"), [({"sleep": 60}, "Sandbox.Timedout"), ({"exit": 1}, "Runtime.ExitError")]
)
def test_a_crash_is_reported_and_the_function_lives_on(stack, event, error):
    cast(stack, "hasty", {"fork": "child", **event})
    [record] = bodies(stack, "failures")
    assert record["responsePayload"]["errorType"] == error
    assert call(stack, "hasty", {"n": 1}) == {"n": 1}


def test_reserved_concurrency_holds_without_using_up_retries(stack):
    for n in range(8):
        cast(stack, "single", {"n": n, "sleep": 0.03})
    seen = visits(stack, "single")
    assert [visit["event"]["n"] for visit in seen] == list(range(8))
    assert most_at_once(seen) == 1
    assert bodies(stack, "failures") == []


def test_no_concurrency_at_all_reports_events_and_throttles_calls(stack):
    cast(stack, "off", {})
    [record] = bodies(stack, "failures")
    assert record["requestContext"]["approximateInvokeCount"] == 0
    with pytest.raises(ClientError, match="TooManyRequests"):
        call(stack, "off", {})


def test_an_event_past_its_age_is_reported_and_not_run(stack):
    name = stack.outputs["single"]
    # The least age that boto3 lets through is a minute, too long for a test.
    client = stack._emulator._session.create_client(
        "lambda",
        "us-east-1",
        endpoint_url=stack.endpoint,
        config=stack.client("lambda").meta.config.merge(Config(parameter_validation=False)),
    )
    settings = client.get_function_event_invoke_config(FunctionName=name)
    kept = {key: settings[key] for key in ("DestinationConfig", "MaximumRetryAttempts")}
    client.put_function_event_invoke_config(FunctionName=name, MaximumEventAgeInSeconds=1, **kept)
    cast(stack, "single", {"sleep": 1.3})
    cast(stack, "single", {"late": True})
    [record] = bodies(stack, "failures")
    client.put_function_event_invoke_config(FunctionName=name, **kept)
    assert record["requestContext"]["condition"] == "EventAgeExceeded"
    assert record["requestPayload"] == {"late": True}


def test_a_record_that_the_role_may_not_send_is_lost_and_counted(stack):
    cast(stack, "denied", {"fail": "no"})
    assert bodies(stack, "failures") == []
    metrics = stack.client("cloudwatch").list_metrics(MetricName="DestinationDeliveryFailures")
    assert metrics["Metrics"][0]["Dimensions"][0]["Value"] == stack.outputs["denied"]


def test_a_function_can_do_only_what_its_role_allows(stack):
    order = {"call": ["sqs", "purge_queue", {"QueueUrl": stack.outputs["failures"]}]}
    assert "AccessDenied" in call(stack, "denied", order)["errorMessage"]
    assert call(stack, "plain", order) is None


@pytest.mark.parametrize(
    ("operation", "hidden", "told"),
    [("get_object", "(AccessDenied)", "(NoSuchKey)"), ("head_object", "(403)", "(404)")],
)
def test_only_a_role_that_may_list_learns_that_a_key_is_missing(stack, operation, hidden, told):
    order = {"call": ["s3", operation, {"Bucket": stack.outputs["bucket"], "Key": "missing"}]}
    assert hidden in call(stack, "denied", order)["errorMessage"]
    assert told in call(stack, "plain", order)["errorMessage"]


def test_sleeping_handlers_make_room_for_others(stack):
    for _ in range(12):
        cast(stack, "plain", {"sleep": 1.5})
    assert most_at_once(visits(stack, "plain")) >= 10


def test_a_burst_of_nested_calls_all_finish(stack):
    for _ in range(20):
        cast(stack, "plain", {"depth": 2, "how": "RequestResponse"})
    assert len(visits(stack, "plain")) == 60


def test_a_recursive_loop_is_stopped_unless_allowed(stack):
    for name in ("plain", "looping"):
        cast(stack, name, {"depth": 19, "how": "Event"})
    assert len(visits(stack, "plain")) == 16
    assert len(visits(stack, "looping")) == 20
    assert len(bodies(stack, "failures")) == 1


def test_payloads_past_lambdas_limits_are_refused(stack):
    cast(stack, "plain", {"quiet": "x" * (2**20 - 20)})
    with pytest.raises(ClientError, match="RequestEntityTooLarge"):
        cast(stack, "plain", {"quiet": "x" * 2**20})
    with pytest.raises(ClientError, match="RequestEntityTooLarge"):
        call(stack, "plain", {"quiet": "x" * 6 * 2**20})
    assert len(call(stack, "plain", {"bytes": 5 * 2**20})) == 5 * 2**20
    assert call(stack, "plain", {"bytes": 6 * 2**20})["errorType"].endswith("SizeTooLarge")


@pytest.mark.parametrize("module", ["fanfold", "pulumi", "pytest", "yaml", "extra"])
def test_a_function_cannot_import_the_hosts_packages(stack, module):
    assert call(stack, "plain", {"import": module})["errorType"] == "ModuleNotFoundError"


def test_a_function_imports_its_layers(stack):
    assert call(stack, "layered", {"import": "extra"}).endswith("python/extra.py")


def test_a_missing_module_is_named(stack):
    answer = call(stack, "broken", {})
    assert answer["errorType"] == "Runtime.ImportModuleError"
    assert "'absent'" in answer["errorMessage"]


def test_a_function_gets_the_endpoint_and_none_of_the_users_credentials(stack):
    environment = call(stack, "plain", {"environment": True})
    assert environment["AWS_ENDPOINT_URL"] == stack.endpoint
    assert "the-users-own" not in json.dumps(environment)
    assert "AWS_PROFILE" not in environment


def test_a_forked_childs_prints_reach_the_logs(stack):
    call(stack, "layered", {"fork": "heartbeat"})
    group, deadline = f"/aws/lambda/{stack.outputs['layered']}", time.time() + 20
    logs, query = stack.client("logs"), {"logGroupName": group, "filterPattern": "heartbeat"}
    while len(logs.filter_log_events(**query)["events"]) < 3:
        assert time.time() < deadline
        time.sleep(0.05)
    first, again = (
        [each["eventId"] for each in logs.filter_log_events(**query)["events"][:3]] for _ in "12"
    )
    assert first == again
    assert len(set(first)) == 3


def test_wait_names_what_is_still_busy(stack):
    cast(stack, "plain", {"sleep": 1})
    with pytest.raises(TimeoutError, match=f"1 invocations of {stack.outputs['plain']}"):
        stack.wait(timeout=0.1)
