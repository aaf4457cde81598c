import json
import shutil

import pulumi
import pulumi_aws as aws
import pytest

from fanfold_tools import local_stack
from fanfold_tools.mock_engine.deployment import DeployError
from local_stack.lab import APP, allow, call, policy, probe, queue, role, visits


def first():
    pulumi.export("greeting", "hello")


def second():
    for name in ("dev", "first/dev", "org/first/dev"):
        pulumi.export(name, pulumi.StackReference(name).require_output("greeting"))
    pulumi.export("advanced", pulumi.Config("fanfold").require("advanced"))


@pytest.fixture(scope="module")
def shared():
    with local_stack([first, second], config={"fanfold:advanced": {"backoff": 3}}) as stack:
        yield stack


def test_references_resolve_to_earlier_stacks(stack):
    assert [stack.outputs[name] for name in ("dev", "first/dev", "org/first/dev")] == ["hello"] * 3
    with pytest.raises(DeployError, match=r"'prod' names no stack .*first/dev"):
        stack.deploy(lambda: pulumi.StackReference("prod"))


def test_local_config_lies_under_the_users(stack):
    assert json.loads(stack.outputs["advanced"]) == {"build_for": "host", "backoff": 3}


def test_an_environment_or_a_policy_past_its_limit_is_refused(stack):
    def crowded():
        aws.lambda_.Function(
            "crowded",
            runtime="python3.13",
            handler="probe.handle",
            code=pulumi.FileArchive(str(APP)),
            role=role("crowded", "lambda"),
            environment={"variables": {"A": "x" * 4096}},
        )

    with pytest.raises(DeployError, match=r"the environment.*4096"):
        stack.deploy(crowded)
    with pytest.raises(DeployError, match=r"inline policies.*10240"):
        stack.deploy(lambda: role("wordy", "lambda", allow("s3:*", "arn:aws:s3:::" + "x" * 10240)))


def test_code_comes_from_a_zip_assets_or_a_bucket(stack, tmp_path):
    archive = pulumi.FileArchive(shutil.make_archive(tmp_path / "app", "zip", APP))

    def program():
        probe("zip", code=archive, source_code_hash="abc", architectures=["arm64"])
        assets = pulumi.AssetArchive({"in": pulumi.FileArchive(str(APP))})
        probe("assets", code=assets, handler="in/probe.handle", ephemeral_storage={"size": 1024})
        bucket = aws.s3.Bucket("code")
        stored = aws.s3.BucketObjectv2("code.zip", bucket=bucket.id, source=archive)
        vpc = {"subnet_ids": ["subnet-1"], "security_group_ids": ["sg-1"]}
        probe("bucket", code=None, s3_bucket=stored.bucket, s3_key=stored.key, vpc_config=vpc)

    deployed = stack.deploy(program)
    assert [call(deployed, name, {"n": 1}) for name in ("zip", "assets", "bucket")] == [
        {"n": 1}
    ] * 3


def test_a_providers_region_and_tags_are_honoured(stack):
    def program():
        paris = aws.Provider("paris", region="eu-west-3", default_tags={"tags": {"a": "1"}})
        queue("far", tags={"b": "2"}, opts=pulumi.ResourceOptions(provider=paris))
        probe("near")

    deployed = stack.deploy(program, config={"aws:region": "eu-west-3"})
    tags = deployed.client("sqs").list_queue_tags(QueueUrl=deployed.outputs["far"])["Tags"]
    assert tags == {"a": "1", "b": "2"}
    assert call(deployed, "near", {"environment": 1})["AWS_REGION"] == "eu-west-3"
    assert len(visits(deployed, "near")) == 1


def test_a_boundary_limits_a_role_and_a_log_group_receives(stack):
    def program():
        limit = aws.iam.Policy("limit", policy=policy(allow("logs:*")), tags={"a": "1"})
        trust = {"Principal": {"Service": "lambda.amazonaws.com"}, "Action": "sts:AssumeRole"}
        bounded = aws.iam.Role(
            "bounded",
            assume_role_policy=policy({"Effect": "Allow", **trust}),
            permissions_boundary=limit.arn,
            tags={"a": "1"},
        )
        everything = aws.iam.Policy("everything", policy=policy(allow("*")))
        aws.iam.RolePolicyAttachment("everything", role=bounded.name, policy_arn=everything.arn)
        logs = aws.cloudwatch.LogGroup("logs", retention_in_days=7, tags={"a": "1"})
        function = aws.lambda_.Function(
            "bounded",
            runtime="python3.13",
            handler="probe.handle",
            code=pulumi.FileArchive(str(APP)),
            role=bounded.arn,
            logging_config={"log_format": "Text", "log_group": logs.name},
        )
        pulumi.export("bounded", function.name)
        pulumi.export("logs", logs.name)

    deployed = stack.deploy(program)
    order = {"quiet": 1, "call": ["sqs", "list_queues", {}]}
    assert "AccessDenied" in call(deployed, "bounded", order)["errorMessage"]
    logs = deployed.client("logs").filter_log_events(logGroupName=deployed.outputs["logs"])
    assert any("AccessDenied" in event["message"] for event in logs["events"])


def storage():
    bucket = aws.s3.Bucket("Files", tags={"a": "1"})
    rule = {
        "id": "old",
        "status": "Enabled",
        "filter": {"prefix": "tmp/"},
        "expiration": {"days": 3},
        "abort_incomplete_multipart_upload": {"days_after_initiation": 1},
    }
    aws.s3.BucketLifecycleConfiguration("files", bucket=bucket.id, rules=[rule])
    aws.s3.BucketPublicAccessBlock("files", bucket=bucket.id, block_public_acls=True)
    grant = allow("s3:ListBucket", bucket.arn, Principal={"AWS": "123456789012"})
    aws.s3.BucketPolicy("files", bucket=bucket.id, policy=policy(grant))
    aws.s3.BucketObject("note", bucket=bucket.id, content="text", tags={"a": "1"})
    aws.dynamodb.Table(
        "table",
        billing_mode="PAY_PER_REQUEST",
        hash_key="a",
        attributes=[{"name": "a", "type": "S"}, {"name": "b", "type": "N"}],
        global_secondary_indexes=[
            {
                "name": "by-b",
                "key_schemas": [{"attribute_name": "b", "key_type": "HASH"}],
                "projection_type": "KEYS_ONLY",
            }
        ],
        ttl={"attribute_name": "expires", "enabled": True},
        point_in_time_recovery={"enabled": True},
        server_side_encryption={"enabled": True},
        tags={"a": "1"},
    )
    aws.ssm.Parameter("parameter", type="String", value="plain", tags={"a": "1"})
    key = aws.kms.Key("key", enable_key_rotation=True, tags={"a": "1"})
    secret = aws.secretsmanager.Secret("secret", kms_key_id=key.arn, tags={"a": "1"})
    aws.secretsmanager.SecretVersion("secret", secret_id=secret.id, secret_string="hidden")


def monitoring():
    topic = aws.sns.Topic("alarms", tags={"a": "1"})
    grant = allow("sns:Publish", topic.arn, Principal={"Service": "cloudwatch.amazonaws.com"})
    aws.sns.TopicPolicy("alarms", arn=topic.arn, policy=policy(grant))
    aws.sns.TopicSubscription("mail", topic=topic.arn, protocol="email", endpoint="a@example.com")
    metric = {"namespace": "AWS/SQS", "metric_name": "M", "period": 60, "dimensions": {"Q": "q"}}
    common = {
        "comparison_operator": "GreaterThanThreshold",
        "evaluation_periods": 1,
        "threshold": 0,
        "alarm_actions": [topic.arn],
        "treat_missing_data": "notBreaching",
        "tags": {"a": "1"},
    }
    aws.cloudwatch.MetricAlarm("simple", statistic="Sum", **metric, **common)
    queries = [
        {"id": "m", "metric": {**metric, "stat": "Sum"}},
        {"id": "twice", "expression": "m * 2", "return_data": True},
    ]
    aws.cloudwatch.MetricAlarm("math", metric_queries=queries, **common)
    aws.cloudwatch.Dashboard("board", dashboard_name="board", dashboard_body='{"widgets": []}')
    bus = aws.cloudwatch.EventBus("bus", tags={"a": "1"})
    grant = allow("events:PutEvents", bus.arn, Sid="them", Principal={"AWS": "111111111111"})
    aws.cloudwatch.EventBusPolicy("bus", event_bus_name=bus.name, policy=policy(grant))
    aws.scheduler.ScheduleGroup("group", tags={"a": "1"})
    definition = json.dumps({"StartAt": "End", "States": {"End": {"Type": "Succeed"}}})
    aws.sfn.StateMachine("m", definition=definition, role_arn=role("m", "states"), tags={"a": "1"})


def test_stored_things_can_be_read_back_and_deploying_is_not_billed(stack):
    before = stack.calls()
    made = {r.type.rpartition(":")[2]: r.outputs for r in stack.deploy(storage).resources}
    assert stack.calls() == before
    s3, bucket = stack.client("s3"), {"Bucket": made["Bucket"]["bucket"]}
    assert s3.get_object(**bucket, Key="note")["Body"].read() == b"text"
    assert s3.get_bucket_lifecycle_configuration(**bucket)["Rules"][0]["Expiration"] == {"Days": 3}
    table = stack.client("dynamodb").describe_table(TableName=made["Table"]["name"])["Table"]
    assert table["TableArn"] == made["Table"]["arn"]
    assert table["GlobalSecondaryIndexes"][0]["IndexName"] == "by-b"
    parameter = stack.client("ssm").get_parameter(Name=made["Parameter"]["name"])["Parameter"]
    assert (parameter["Value"], parameter["ARN"]) == ("plain", made["Parameter"]["arn"])
    secret = stack.client("secretsmanager").get_secret_value(SecretId=made["Secret"]["arn"])
    assert secret["SecretString"] == "hidden"


def test_alarms_and_policies_can_be_read_back(stack):
    made = {r.type.rpartition(":")[2]: r.outputs for r in stack.deploy(monitoring).resources}
    [alarm] = stack.client("cloudwatch").describe_alarms(AlarmNamePrefix="simple")["MetricAlarms"]
    assert alarm["Dimensions"] == [{"Name": "Q", "Value": "q"}]
    assert alarm["AlarmActions"] == [made["Topic"]["arn"]]
    bus = stack.client("events").describe_event_bus(Name=made["EventBus"]["name"])
    assert json.loads(bus["Policy"]) == json.loads(made["EventBusPolicy"]["policy"])
