"""What a Pulumi component owes its users, where only the real engine can show it."""

from contextlib import chdir

import pulumi
import pulumi_aws as aws
import pytest
from pulumi.automation import CommandError

import pulumi_fanfold as ff
from engine.conftest import empty
from engine.harness import REGION, Engine
from fanfold.contract.codec import digest
from fanfold.contract.names import child_name
from fanfold_tools import local_stack
from fanfold_tools.operations.pause import pause, pause_state
from support import work

AWAY, SECRET, EMAIL = "eu-west-1", "hunter2", "ops@example.com"
SAME = work("same")
CONFIG = {"fanfold:alarms": {"emails": [EMAIL]}, "fanfold:dashboard": True}
SHARED = {"log_retention": "90d", "concurrency": 5, "tags": {"team": "news"}}
on_one_stack = pytest.mark.xdist_group("component faults")


def program(folder, provider=None, memory=256, is_extended=False):
    def declare():
        table = aws.dynamodb.Table(
            "table",
            billing_mode="PAY_PER_REQUEST",
            hash_key="id",
            attributes=[{"name": "id", "type": "S"}],
        )
        handler = ff.Handler(SAME, grants=[ff.read(table), ff.write(table)], memory=memory)
        own = provider and aws.Provider(provider, region=REGION)
        ff.BufferedWorker("near", handler, opts=pulumi.ResourceOptions(provider=own))

        away = aws.Provider("away", region=AWAY)

        def move(args):
            if args.custom:
                args.opts.provider = away
                return pulumi.ResourceTransformResult(args.props, args.opts)

        opts = pulumi.ResourceOptions(provider=own, transforms=[move])
        ff.BufferedWorker("far", work("double_but_137"), retries=0, opts=opts)
        if is_extended:
            news = ff.Topic(aws.sns.Topic("later-news"))
            total = ff.Reducer("later-total", ff.All(), SAME)
            ff.SprayFanout("later-items", SAME, SAME, to=total, triggers=[news])

    def in_the_projects_folder():
        with chdir(folder):
            declare()

    return in_the_projects_folder


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with local_stack(empty) as local:
        engine = Engine(local, tmp_path_factory.mktemp("faults"))
        project_config = {"fanfold:defaults": {"value": SHARED}}
        stack = engine.stack(program(engine.folder / "test"), CONFIG, project_config=project_config)
        stack.cli("config", "set", "--path", "--secret", "fanfold:defaults.tags.token", SECRET)
        stack.cli("config", "set", "--path", "fanfold:defaults.tags.public", "false")
        stack.cli("config", "set", "--path", "fanfold:overrides.near.concurrency", "null")
        stack.up()
        yield stack


@pytest.fixture
def stack(deployed):
    deployed.edit = lambda **edits: setattr(
        deployed, "program", program(deployed.engine.folder / "test", **edits)
    )
    deployed.edit()
    return deployed


def outputs(stack, type_, name):
    found = [each for each in stack.resources(type_) if f"::{name}" in each["urn"]]
    assert found
    return [each["outputs"] for each in found]


@on_one_stack
def test_config_from_the_terminal_adds_to_the_projects_and_keeps_its_secret(stack):
    [function] = outputs(stack, ":Function", "near--worker")
    tags = stack.engine.client("lambda").list_tags(Resource=function["arn"])["Tags"]
    [near], [far] = (outputs(stack, ":EventSourceMapping", name) for name in ("near", "far"))

    assert {"team": "news", "token": SECRET, "public": "false"}.items() <= tags.items()
    assert outputs(stack, ":LogGroup", "near")[0]["retentionInDays"] == 90
    assert not near.get("scalingConfig") and far["scalingConfig"] == {"maximumConcurrency": 5}
    assert SECRET not in stack.cli("stack", "export")


@on_one_stack
def test_an_unchanged_program_previews_no_change(stack):
    assert stack.preview(expect_no_changes=True) == []


@on_one_stack
def test_a_component_that_a_transform_moves_names_its_own_region_and_is_operated_there(stack):
    [policy] = outputs(stack, ":RolePolicy", "far--worker")
    assert AWAY in policy["policy"] and REGION not in policy["policy"]
    for alarm in outputs(stack, ":MetricAlarm", "far"):
        assert alarm["alarmDescription"].endswith(f"--region {AWAY}")
        assert [arn.split(":")[3] for arn in alarm["alarmActions"]] == [AWAY]

    operations = stack.operations()
    operations.send("far", 274)
    stack.engine.wait()
    assert [letter.payload for letter in operations.dead_letters()] == [274]


@on_one_stack
def test_an_explicit_provider_for_the_same_region_replaces_nothing(stack):
    stack.edit(provider="mine")
    changes = [each for each in stack.preview() if not each[1].startswith("pulumi:providers:")]

    assert {operation for operation, *_ in changes} <= {"update"}, changes


@on_one_stack
@pytest.mark.parametrize(
    ("memory", "only"),
    [
        (512, {"target": ["**::near--worker"]}),
        (1024, {"exclude": ["**::later-*"], "exclude_dependents": True}),
    ],
    ids=["target", "exclude"],
)
def test_one_component_is_updated_while_others_are_not_deployed_yet(stack, memory, only):
    stack.edit(memory=memory, is_extended=True)
    stack.up(**only)

    assert outputs(stack, ":Function", "near--worker")[0]["memorySize"] == memory
    assert not [each for each in stack.resources(":Queue") if "later" in each["urn"]]


@on_one_stack
def test_a_pause_that_an_update_has_ended_is_not_reported(stack):
    operations = stack.operations()
    pause(operations, "near")
    assert pause_state(operations, operations.manifest("near")) == "paused"

    stack.up(refresh=True)
    assert pause_state(operations, operations.manifest("near")) == "working"


def test_the_topic_that_release_0_2_named_after_a_provider_is_kept(engine):
    def released():
        opts = pulumi.ResourceOptions(provider=aws.Provider("away", region=AWAY))
        topic = aws.sns.Topic(name := "fanfold-alarms--away", tags={}, opts=opts)
        aws.sns.TopicSubscription(
            child_name(name, "email", digest(EMAIL)[:8]),
            topic=topic.arn,
            protocol="email",
            endpoint=EMAIL,
            opts=pulumi.ResourceOptions(parent=topic),
        )

    def upgraded():
        ff.Runs("jobs", opts=pulumi.ResourceOptions(provider=aws.Provider("away", region=AWAY)))

    stack = engine.stack(released, CONFIG)
    stack.up()
    stack.program = upgraded

    changes = stack.preview()
    assert changes and [each for each in changes if each[1].startswith("aws:sns")] == []


def test_a_failing_program_says_what_is_wrong_and_no_more(engine):
    def raising():
        ff.Runs("early")
        raise KeyError("the user's own")

    stack = engine.stack(raising, {"fanfold:overrides": {"late": {"memory": 512}}})

    def failure(program):
        stack.program = program
        with pytest.raises(CommandError) as caught:
            stack.preview()
        return str(caught.value)

    own = failure(raising)
    assert "the user's own" in own and "fanfold:overrides" not in own
    for program, said in [
        (lambda: ff.Runs("late", memory=1) and None, "late: memory is 1"),
        (lambda: ff.Runs("early") and None, "fanfold:overrides names 'late'"),
    ]:
        text = failure(program)
        assert said in text and "Traceback" not in text, text
