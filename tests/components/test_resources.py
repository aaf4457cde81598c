"""What each component makes, and what each of its roles may do."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest
from typer.main import get_command

import pulumi_fanfold as ff
from deploy_check.graph import ancestors
from deploy_check.programs import COMPANY, ELSEWHERE, SAME, elsewhere, plain
from deploy_check.reading import allowed, as_text, having, made, one, physical_name, wiring, within
from fanfold.contract.codec import digest
from fanfold_tools.cli import app
from fanfold_tools.mock_engine.deployment import kind
from fanfold_tools.mock_engine.mocks import mock_program
from pulumi_fanfold.bundling import bundle

URNS = Path(__file__).with_name("urns.txt")
RELAY, INTAKE = "fanfold-relay", "fanfold-intake"
OWN_LOGS_AND_BUCKET = {
    *("logs:CreateLogStream", "logs:PutLogEvents"),
    *("s3:GetObject", "s3:PutObject", "s3:ListBucket"),
}
INVOKE, SEND = "lambda:InvokeFunction", "sqs:SendMessage"
RECEIVE = "sqs:ReceiveMessage sqs:DeleteMessage sqs:ChangeMessageVisibility sqs:GetQueueAttributes"
TABLE = "GetItem BatchGetItem Query Scan PutItem UpdateItem DeleteItem"
STREAM = "DescribeStream GetRecords GetShardIterator ListStreams"
JOINING = " ".join(f"dynamodb:{action}" for action in f"{TABLE} {STREAM}".split())


def ours(run):
    components = {r.urn for r in run.resources if r.type.startswith("fanfold:")}
    return [r for r in made(run) if r.parent in components or r.name.startswith("fanfold-")]


@pytest.mark.parametrize(
    ("component", "functions", "letters"),
    [
        ("pipeline", {"first", "second", RELAY, INTAKE}, {"first", "second", INTAKE}),
        ("spray", {"load", "worker", RELAY}, {"load", "worker"}),
        ("direct", {"load", "worker", RELAY}, {"load", "worker"}),
        ("parallel", {"fanfold-split", "left", "right", RELAY}, {"fanfold-split", "left", "right"}),
        (
            "loop",
            {"load", "worker", "finish", "on-error", RELAY},
            {"load", "worker", "finish", "on-error"},
        ),
        ("join", {"join", "handler"}, {"join", "handler", "unmatched"}),
        (
            "when",
            {"join", "handler", "condition", RELAY, INTAKE},
            {"join", "handler", "unmatched", INTAKE},
        ),
        ("worker", {"worker", INTAKE}, {"worker", INTAKE}),
        ("router", {"ours", INTAKE, RELAY}, {"ours", "theirs", INTAKE}),
    ],
)
def test_each_function_has_its_own_role_and_logs_and_dlq(component, functions, letters):
    run = within(plain(), component)
    by_role = {wiring(f)["function"].replace("_", "-"): f for f in made(run, "lambda:Function")}
    dlqs = [queue for queue in made(run, "sqs:Queue") if queue.name.endswith("--dlq")]

    functions = {*functions, "fanfold-keeper"}
    assert by_role.keys() == functions
    assert len({f.inputs["role"] for f in by_role.values()}) == len(functions)
    assert len(made(run, "cloudwatch:LogGroup")) == len(functions)
    assert len(dlqs) == len(letters)
    assert all(any(q.name.startswith(f"{component}--{role}") for q in dlqs) for role in letters)
    for queue in dlqs:
        assert queue.inputs["messageRetentionSeconds"] == 14 * 86_400


@pytest.mark.parametrize(
    ("role", "actions"),
    [
        ("pipeline--first", f"{INVOKE} {SEND} dynamodb:PutItem"),
        ("pipeline--fanfold-intake", f"{INVOKE} {SEND} {RECEIVE} sqs:GetQueueUrl"),
        ("pipeline--fanfold-relay", f"{INVOKE} {SEND} {RECEIVE} s3:DeleteObject"),
        ("spray--load", f"{INVOKE} {SEND} sns:Publish sns:ListSubscriptionsByTopic"),
        ("spray--worker", f"{INVOKE} {SEND} {RECEIVE}"),
        ("parallel--left", f"{SEND} dynamodb:PutItem"),
        ("loop--load", f"{INVOKE} {SEND} dynamodb:PutItem dynamodb:Query states:StartExecution"),
        ("loop--worker", f"{INVOKE} dynamodb:PutItem dynamodb:Query"),
        ("when--condition", ""),
        ("when--handler", SEND),
        (
            "when--join",
            f"{INVOKE} {SEND} {RECEIVE} {JOINING} scheduler:CreateSchedule iam:PassRole",
        ),
        ("worker--worker", f"{SEND} {RECEIVE}"),
        ("router--ours", SEND),
    ],
)
def test_a_function_may_do_only_what_its_job_needs(role, actions):
    policy = one(plain(), "iam:RolePolicy", role)
    assert allowed(policy).keys() - OWN_LOGS_AND_BUCKET == set(actions.split())


def test_no_function_reads_the_bucket_of_a_component_that_it_sends_to():
    own = one(plain(), "s3:Bucket", "spray--bucket").outputs["arn"]
    theirs = one(plain(), "s3:Bucket", "pipeline--bucket").outputs["arn"]
    may = allowed(one(plain(), "iam:RolePolicy", "spray--worker"))

    assert may["s3:GetObject"] == {f"{own}/data/*"}
    assert {arn for arn in may["s3:PutObject"] if not arn.startswith(own)} == {
        f"{theirs}/data/payloads/*",
        f"{theirs}/data/members/*",
    }


def test_a_handlers_grants_and_env_reach_its_function_alone():
    policies = made(within(plain(), "pipeline"), "iam:RolePolicy")
    functions = made(within(plain(), "pipeline"), "lambda:Function")

    uploads = one(plain(), "s3:Bucket", "uploads").outputs["arn"]
    assert [p.name for p in policies if uploads in as_text(p.inputs)] == ["pipeline--second"]
    assert [f.name for f in functions if "TOKEN" in as_text(f.inputs)] == ["pipeline--second"]


def test_a_target_with_a_key_brings_the_use_of_that_key():
    key = one(plain(), "sqs:Queue", "out").inputs["kmsMasterKeyId"]
    for sender in ("join--handler", f"router--fanfold-rule-theirs-queue-{digest('out')[:8]}"):
        may = allowed(one(plain(), "iam:RolePolicy", sender))
        assert may["kms:GenerateDataKey"] == may["kms:Decrypt"] == {key}


def test_a_given_role_is_used_and_given_a_policy():
    arn = "arn:aws:iam::123456789012:role/team/shared"
    run = mock_program(lambda: ff.BufferedWorker("a", ff.Handler(SAME, role=arn)))

    assert {r.name for r in made(run, "iam:Role")} == {"a--fanfold-keeper", "a--fanfold-sweeps"}
    assert one(run, "lambda:Function", "a--worker").inputs["role"] == arn
    assert one(run, "iam:RolePolicy", "a--worker").inputs["role"] == "shared"


def test_child_names_do_not_change():
    """A rename replaces the resource. To accept one, run this with UPDATE_URNS=1."""
    urns = "".join(sorted(f"{r.urn.split('::', 2)[2]}\n" for r in ours(plain())))
    if os.environ.get("UPDATE_URNS"):
        URNS.write_text(urns)
    assert urns.splitlines() == URNS.read_text().splitlines()


def test_dev_and_prod_share_no_physical_name():
    dev, prod = ({physical_name(r) for r in made(run)} - {None} for run in (plain(), plain("prod")))
    assert len(dev) > 200
    assert dev & prod == set()


def test_a_component_that_changes_kind_can_exist_beside_its_old_self():
    loop = mock_program(lambda: ff.LoopingStateMachine("work", SAME))
    spray = mock_program(lambda: ff.SprayFanout("work", worker=SAME))

    old, new = ({physical_name(r) for r in made(within(run, "work"))} for run in (loop, spray))
    assert old & new == {None}


def test_an_unchanged_program_gives_identical_inputs_in_another_process():
    script = (
        "from deploy_check.programs import plain; from deploy_check.reading import as_text;"
        "print(as_text({r.urn: r.inputs for r in plain().resources}))"
    )
    env = {**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    theirs = subprocess.check_output([sys.executable, "-c", script], env=env)

    assert json.loads(theirs) == json.loads(as_text({r.urn: r.inputs for r in plain().resources}))


def test_resource_policies_are_written_only_on_what_a_component_owns():
    run = plain()
    for policy in made(run, "sqs:QueuePolicy"):
        assert having(run, "sqs:Queue", "url", policy.inputs["queueUrl"]).parent == policy.parent
    for permission in made(run, "lambda:Permission"):
        function = having(run, "lambda:Function", "name", permission.inputs["function"])
        assert function.parent == permission.parent
    for setting in made(run, "s3:BucketNotification", "s3:BucketPolicy"):
        assert having(run, "s3:Bucket", "bucket", setting.inputs["bucket"]).parent == setting.parent
    assert made(run, "sns:TopicPolicy") == []


def test_a_ref_resolves_only_when_the_whole_component_exists():
    def program():
        pipeline = ff.ComposablePipeline("p", {"a": SAME, "b": SAME}, retries=3)
        aws.ssm.Parameter("reader", type="String", value=pipeline.ref)

    run = mock_program(program)
    waited = ancestors(run)[one(run, "ssm:Parameter", "reader").urn]
    check = one(run, "lambda:Invocation", "p--removal-check")
    assert {r.urn for r in made(within(run, "p"))} - waited == {check.urn}


def test_a_function_that_a_chain_can_revisit_allows_recursion():
    allowing = {r.name for r in made(plain(), "lambda:FunctionRecursionConfig")}
    assert allowing >= {"pipeline--first", "direct--worker", "loop--load", "when--join"}
    assert "worker--fanfold-intake" not in allowing


def test_each_component_with_timers_has_a_schedule_group_of_its_own():
    groups = {group.outputs["name"] for group in made(plain(), "scheduler:ScheduleGroup")}
    used = [wiring(f)["options"].get("schedule_group") for f in made(plain(), "lambda:Function")]
    assert sorted(filter(None, used)) == sorted(groups)
    assert len(groups) == 6


def test_pulumis_options_reach_every_child_and_each_provider_has_one_alarm_topic():
    def program():
        west = aws.Provider("west", region="eu-west-1")
        for name in "ab":
            ff.BufferedWorker(name, SAME, opts=pulumi.ResourceOptions(provider=west, protect=True))
        ff.BufferedWorker("c", SAME)

    run = mock_program(program)
    topics = {topic.region: topic.outputs["arn"] for topic in made(run, "sns:Topic")}

    assert {(r.region, r.protect) for r in made(within(run, "a"))} == {("eu-west-1", True)}
    assert {(r.region, r.protect) for r in made(within(run, "c"))} == {("us-east-1", False)}
    assert len(made(run, "sns:Topic")) == len(topics) == 2
    for alarm in made(run, "cloudwatch:MetricAlarm"):
        assert alarm.inputs["alarmActions"] == [topics[alarm.region]]


def test_each_alarm_names_a_command_that_finds_its_stack():
    fanfold = get_command(app)
    for alarm in made(elsewhere(), "cloudwatch:MetricAlarm"):
        program, *words = shlex.split(alarm.inputs["alarmDescription"].partition(". Run: ")[2])
        command = fanfold
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = command.make_context(program, words).params

        expected = "list" if "Visible" in alarm.inputs["metricName"] else "status"
        expected = "runs" if alarm.inputs["metricName"] == "LateRuns" else expected
        assert command.name == expected
        where = {"project": "project", "stack": "dev", "aws": True, "region": ELSEWHERE}
        assert where.items() <= options.items()


def test_a_companys_tags_boundary_and_vpc_reach_everything_that_takes_them():
    run, company = elsewhere(), COMPANY["fanfold:defaults"]
    for resource in ours(run):
        service, name = kind(resource).split(":")
        args = getattr(getattr(aws, "lambda_" if service == "lambda" else service), f"{name}Args")
        if hasattr(args, "tags"):
            assert company["tags"].items() <= resource.inputs["tags"].items(), resource.urn
    boundaries = {role.inputs["permissionsBoundary"] for role in made(run, "iam:Role")}
    assert boundaries == {company["permissions_boundary"]}
    for function in made(run, "lambda:Function"):
        vpc = {"subnetIds": ["subnet-0a1"], "securityGroupIds": ["sg-0b2"]}
        assert function.inputs["vpcConfig"] == vpc
        assert "ec2:CreateNetworkInterface" in allowed(one(run, "iam:RolePolicy", function.name))


def test_the_dashboard_shows_every_function_and_queue():
    [dashboard] = made(plain(), "cloudwatch:Dashboard")
    widgets = json.loads(dashboard.inputs["dashboardBody"])["widgets"]
    shown = {metric[3] for widget in widgets for metric in widget["properties"]["metrics"]}

    watched = [r for r in ours(plain()) if kind(r) in ("lambda:Function", "sqs:Queue")]
    assert shown == {r.outputs["name"] for r in watched}


def test_a_zip_over_the_limit_goes_through_s3_once(monkeypatch):
    monkeypatch.setattr(bundle, "MAX_DIRECT_UPLOAD", 1000)
    run = mock_program(lambda: ff.ComposablePipeline("p", {"a": SAME, "b": SAME}))

    # The steps share one zip, and the relay has one with no handler in it.
    zips = {r.inputs["key"]: r for r in made(run, "s3:BucketObjectv2") if "source" in r.inputs}
    assert len(zips) == 2
    rules = one(run, "s3:BucketLifecycleConfiguration", "p--expiry").inputs["rules"]
    assert not any(key.startswith(rule["filter"]["prefix"]) for key in zips for rule in rules)
    for function in made(run, "lambda:Function"):
        assert "code" not in function.inputs
        assert zips[function.inputs["s3Key"]].urn in function.dependencies


def test_a_reducer_reads_its_stream_from_the_start_and_in_batches():
    mapping = one(plain(), "lambda:EventSourceMapping", "join--join--stream").inputs
    assert mapping["startingPosition"] == "TRIM_HORIZON"
    assert (mapping["batchSize"], mapping["maximumBatchingWindowInSeconds"]) == (1000, 1)


def test_a_handler_can_be_granted_a_parameter_with_its_key_and_a_key_alone():
    own_key = "arn:aws:kms:us-east-1:123456789012:key/for-the-parameter"

    def program():
        key = aws.kms.Key("key")
        password = aws.ssm.Parameter("password", type="SecureString", value="x", key_id=own_key)
        for name, grant in {"reader": ff.read, "writer": ff.write}.items():
            ff.BufferedWorker(name, ff.Handler(SAME, grants=[grant(key), grant(password)]))

    run = mock_program(program)
    keys = {own_key, one(run, "kms:Key", "key").outputs["arn"]}
    password = {one(run, "ssm:Parameter", "password").outputs["arn"]}

    def granted(name):
        may = allowed(one(run, "iam:RolePolicy", f"{name}--worker"))
        return {action: on for action, on in may.items() if action.startswith(("ssm", "kms"))}

    assert granted("reader") == {
        "ssm:GetParameter": password,
        "ssm:GetParameters": password,
        "kms:Decrypt": keys,
    }
    assert granted("writer") == {
        "ssm:PutParameter": password,
        "kms:Encrypt": keys,
        "kms:GenerateDataKey": keys,
    }
