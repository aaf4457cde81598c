"""Components follow their provider, and what they share outlasts a change of provider."""

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from deploy_check.programs import SAME
from deploy_check.reading import as_text, made
from fanfold_tools.mock_engine.deployment import Deployment, Resource
from fanfold_tools.mock_engine.engine import run_program
from fanfold_tools.mock_engine.mocks import mock_program
from fanfold_tools.mock_engine.naming import invent
from pulumi_fanfold.program import Program

HOME, AWAY = "us-east-1", "eu-west-1"
CONFIG = {
    "aws:region": HOME,
    "fanfold:alarms": {"emails": ["ops@example.com"]},
    "fanfold:dashboard": True,
    "fanfold:advanced": {"build_for": "none"},
}
SHARED = "sns:Topic", "sns:TopicSubscription", "cloudwatch:Dashboard"


def using(*providers):
    """One component for each: None is the default provider, and the others are (name, region)."""

    def program():
        for number, each in enumerate(providers):
            provider = each and aws.Provider(each[0], region=each[1])
            ff.BufferedWorker(f"w{number}", SAME, opts=pulumi.ResourceOptions(provider=provider))

    return program


def shared(run):
    return sorted((each.type, each.region, each.id) for each in made(run, *SHARED))


MINE, RENAMED, WEST = ("mine", HOME), ("renamed", HOME), ("west", AWAY)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([None], [MINE]),
        ([MINE], [None]),
        ([MINE], [RENAMED]),
        ([None, None], [MINE, None]),
        ([MINE, RENAMED], [RENAMED, MINE]),
        ([WEST, None], [WEST, MINE]),
        ([WEST, None], [("east", AWAY), None]),
    ],
)
def test_another_provider_for_the_same_region_keeps_the_alarm_topic_and_dashboard(before, after):
    deployed = mock_program(using(*before), CONFIG)
    updated = mock_program(using(*after), CONFIG, deployed=deployed)

    assert shared(updated) == shared(deployed)
    names = [
        {d.inputs["dashboardName"] for d in r.of_type("Dashboard")} for r in (updated, deployed)
    ]
    assert names[0] == names[1]
    topics = {topic.region: topic.outputs["arn"] for topic in made(updated, "sns:Topic")}
    for alarm in updated.of_type("MetricAlarm"):
        assert alarm.inputs["alarmActions"] == [topics[alarm.region]]


def test_what_release_0_2_named_after_a_provider_is_taken_over():
    topic, subscription = "aws:sns/topic:Topic", "aws:sns/topicSubscription:TopicSubscription"
    released = {
        topic: "fanfold-alarms--west",
        f"{topic}${subscription}": "fanfold-alarms-west-ed3a8d--email--f2ebd38d",
        "aws:cloudwatch/dashboard:Dashboard": "fanfold-dashboard--west",
    }
    resources = [
        Resource(urn=f"urn:pulumi:dev::project::{path}::{name}", type=path, name=name, inputs={})
        for path, name in released.items()
    ]
    old, new = (
        Deployment("project", "dev", {}, resources=resources),
        mock_program(using(WEST), CONFIG),
    )

    assert sorted(old.former_self(each).name for each in made(new, *SHARED)) == sorted(
        released.values()
    )


def test_a_provider_may_wait_for_a_component_of_another():
    def program():
        first = ff.BufferedWorker("first", SAME)
        provider = aws.Provider("west", region=first.ref.apply(lambda _: AWAY))
        opts = pulumi.ResourceOptions(provider=provider, depends_on=[first])
        ff.BufferedWorker("second", SAME, opts=opts)

    assert {each.region for each in made(mock_program(program, CONFIG), "sns:Topic")} == {
        HOME,
        AWAY,
    }


def moving_to(provider):
    def move(args):
        if args.type_.startswith("aws:"):
            opts = pulumi.ResourceOptions.merge(
                args.opts, pulumi.ResourceOptions(provider=provider)
            )
            return pulumi.ResourceTransformationResult(args.props, opts)

    return move


@pytest.mark.parametrize("whole_stack", [False, True])
def test_a_component_that_is_moved_to_another_region_names_only_that_one(whole_stack):
    def program():
        move = moving_to(aws.Provider("west", region=AWAY))
        if whole_stack:
            pulumi.runtime.register_stack_transformation(move)
        opts = pulumi.ResourceOptions(transformations=[] if whole_stack else [move])
        triggers = [ff.Schedule("rate(1 day)")]
        ff.ComposablePipeline("p", {"a": SAME, "b": SAME}, triggers=triggers, opts=opts)

    run = mock_program(program, CONFIG)
    children = [each for each in made(run) if each.is_fanfolds]

    assert {each.region for each in children} == {AWAY}
    assert [each.name for each in children if HOME in as_text(each.inputs)] == []
    [action] = {each.inputs["alarmActions"][0] for each in run.of_type("MetricAlarm")}
    heard = {(each.inputs["topic"], each.region) for each in run.of_type("TopicSubscription")}
    assert (action, AWAY) in heard


def test_a_component_that_is_moved_to_another_account_is_refused():
    def create(resource):
        outputs = invent(resource)
        return outputs | {"arn": outputs.get("arn", "").replace("123456789012", "210987654321")}

    with pytest.raises(ValueError, match="w0: a transform deploys it to account 210987654321"):
        run_program(using(None), create=create)


def test_the_plugins_component_has_another_dashboard_under_another_parent(monkeypatch):
    monkeypatch.setattr(Program, "is_hosted", True)

    def under_a_parent():
        parent = pulumi.ComponentResource("shop:index:Team", "team")
        ff.BufferedWorker("w0", SAME, opts=pulumi.ResourceOptions(parent=parent))

    [old], [new] = (
        mock_program(p, CONFIG).of_type("Dashboard") for p in (using(None), under_a_parent)
    )
    assert old.inputs["dashboardName"] != new.inputs["dashboardName"]
