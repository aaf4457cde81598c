"""What the preview refuses, because it could never work."""

import functools

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from deploy_check.programs import ANY, SAME
from fanfold_tools.mock_engine.mocks import mock_program

WEST = "eu-west-1:123456789012"


def refused(program, said, preview=True, **options):
    with pytest.raises((ValueError, TypeError), match=said):
        mock_program(program, preview=preview, **options)


def join():
    return ff.Reducer("join", ff.All(), deadline="1h", on_deadline="partial")


def step(name, to):
    return ff.ComposablePipeline(name, {"a": SAME}, to=to)


NEVER_CLOSES = [
    (lambda join: ff.Reducer("x", ff.Count(2), to=join), "x: its Count leads to the All of 'join'"),
    (lambda join: ff.Reducer("x", ff.Window("1m"), to=step("s", join)), "x: its Window leads"),
    (lambda join: ff.SprayFanout("x", to=[join, step("s", join)]), "x: two of its targets lead"),
    (
        lambda join: ff.Reducer("x", ff.All(), deadline="1h", to=join),
        "x: its deadline .* not before",
    ),
    (lambda join: ff.EventRouter("x", {"r": ff.Route(ANY, join)}), r"x\.r: a route leads"),
]


@functools.cache
def other_team():
    return {"team/dev": mock_program(lambda: pulumi.export("join", join().ref)).exports}


@pytest.mark.parametrize(("wire", "said"), NEVER_CLOSES)
def test_wiring_that_could_never_close(wire, said):
    refused(lambda: wire(join()), said)


@pytest.mark.parametrize(("wire", "said"), NEVER_CLOSES)
def test_wiring_that_could_never_close_behind_a_remote(wire, said):
    def program():
        wire(ff.Remote(pulumi.StackReference("team/dev").get_output("join")))

    refused(program, said, references=other_team())


@pytest.mark.parametrize(
    ("program", "said"),
    [
        (lambda: [step("a", None), join(), ff.SprayFanout("a")], "Two components are named 'a'"),
        (lambda: ff.ComposablePipeline("p", {}), "p: steps is empty"),
        (lambda: ff.ComposablePipeline("p", [SAME]), "p: steps is a list"),
        (lambda: ff.ComposablePipeline("p", {"a": None}), r"p: steps\['a'\] is None"),
        (lambda: ff.Parallel("p", {"fanfold-split": SAME}), "does not start with 'fanfold-'"),
        (lambda: ff.BufferedWorker("w", SAME + "x"), 'Did you mean "same"'),
        (lambda: ff.BufferedWorker("w", SAME, group_by="a"), "group_by needs fifo=True"),
        (lambda: ff.BufferedWorker("w", SAME, True, "a["), "not JMESPath"),
        (lambda: ff.BufferedWorker("w", SAME, True, batch_size=11), "a FIFO queue allows"),
        (lambda: ff.Reducer("r", ff.All(), group_by="a"), "ff.All groups by fan-out"),
        (lambda: ff.Reducer("r", ff.Count(1), late="reopn"), "Did you mean 'reopen'"),
        (lambda: ff.Reducer("r", ff.All), "strategy must be"),
        (lambda: ff.All("101%"), "tolerate is '101%'"),
        (lambda: ff.Window("49h"), "must be 1 to 172,800 seconds"),
        (lambda: ff.LoopingStateMachine("l", SAME, until="done"), "until is 'done'"),
        (lambda: ff.SprayFanout("s", attributes={"AWS.x": "a"}), "attribute name 'AWS.x'"),
        (lambda: step("s", "join"), "not the ARN of a queue"),
        (lambda: step("s", f"arn:aws:events:{WEST}:rule/r"), "not the ARN of a queue"),
        (lambda: step("s", join().ref), r"Wrap a component's ref in ff\.Remote"),
        (lambda: step("s", aws.s3.Bucket("b")), "not a Bucket"),
        (lambda: ff.Remote("arn:aws:sqs"), "is not a component's ref"),
        (lambda: ff.Remote('{"fanfold": 99}'), "format 99"),
        (lambda: ff.Handler(SAME, env={"AWS_REGION": "x"}), "env has 'AWS_REGION'"),
        (lambda: ff.Handler(SAME, env={"DEBUG": True}), r"env\['DEBUG'\] is a bool"),
        (lambda: ff.EventRouter("r", {"a": ff.Route(ANY, [])}), "1 to 5 targets"),
        (
            lambda: ff.EventRouter("r", {"a": ff.Route(ANY, step("s", None), {"a": "id"})}),
            "JSONPath",
        ),
        (lambda: ff.EventRouter("r", {"a": None}, senders=[1]), r"routes\['a'\] is None"),
        (lambda: ff.SprayFanout("s", triggers=[ff.Events(ANY)] * 2), "two triggers look alike"),
    ],
)
def test_bad_arguments(program, said):
    refused(program, said)


@pytest.mark.parametrize(
    ("trigger", "said"),
    [
        (lambda: ff.Schedule("daily"), r"must be rate\(…\)"),
        (lambda: ff.Schedule("rate(30 seconds)"), "minutes, hours or days"),
        (lambda: ff.Schedule("cron(0 7 * * *)"), "six fields"),
        (lambda: ff.Schedule("cron(0 7 * * MON *)"), r"must be \?"),
        (lambda: ff.Schedule("cron(0 24 * * ? *)"), "the hour is 24"),
        (lambda: ff.Schedule("at(2030-02-30T07:00:00)"), "day .*range.* for month"),
        (lambda: ff.Schedule("at(2030-1-5T7:00:00)"), "2030-01-05T07:00:00"),
        (lambda: ff.Schedule("rate(1 day)", timezone="Europe/Pariss"), "mean 'Europe/Paris'"),
        (lambda: ff.Schedule("rate(1 day)", "x" * 300_000), "its payload is over"),
        (lambda: ff.Topic("news"), "was given is neither"),
        (lambda: ff.Topic(aws.sns.Topic("t"), {"region": "eu"}), "must be a list"),
        (lambda: ff.Topic(aws.sns.Topic("t"), {"a": {"b": [1]}}), 'filter_on="body"'),
        (lambda: ff.Topic(aws.sns.Topic("t"), {key: [1] for key in "abcdef"}), "6 keys"),
        (lambda: ff.Topic(aws.sns.Topic("t"), {"a": [*range(151)]}), "151 combinations"),
        (lambda: ff.Events("{"), "is not JSON"),
        (lambda: ff.Events({}), "a key or more"),
        (lambda: ff.Events({"detail_type": ["a"]}), "Did you mean 'detail-type'"),
        (lambda: ff.Events({"source": [{"prefx": "a"}]}), "Did you mean 'prefix'"),
        (lambda: ff.Events({"source": [{"numeric": [">", 5, "<", 1]}]}), "cannot take"),
        (lambda: ff.Events({"source": [{"wildcard": "a**"}]}), "cannot take"),
        (lambda: ff.Events({"source": [{"cidr": "10.0.0/8"}]}), "cannot take"),
        (lambda: ff.Events({"source": ["a" * 3000]}), "the limit is 2,048"),
        (lambda: ff.Topic(f"arn:aws:sns:{WEST}:t"), "is in eu-west-1"),
        (lambda: ff.Events(ANY, f"arn:aws:events:{WEST}:event-bus/b"), "is in eu-west-1"),
        (lambda: ff.Events(ANY, "arn:aws:events:us-east-1:210987654321:event-bus/b"), "senders="),
        (lambda: ff.Bucket(aws.s3.Bucket("b", region="eu-west-1")), "is in eu-west-1"),
        (lambda: ff.Queue(aws.sqs.Queue("q", region="eu-west-1")), "is in eu-west-1"),
        (lambda: ff.Queue(aws.sqs.Queue("q", visibility_timeout_seconds=0)), "cannot read"),
    ],
)
def test_triggers_that_aws_would_refuse_or_never_fire(trigger, said):
    refused(lambda: ff.BufferedWorker("w", SAME, triggers=[trigger()]), said)


@pytest.mark.parametrize(
    ("target", "transform", "said"),
    [
        (lambda: aws.sqs.Queue("q", kms_master_key_id="alias/aws/sqs"), None, "alias/aws/sqs"),
        (lambda: aws.sns.Topic("t", kms_master_key_id="alias/aws/sns"), None, "alias/aws/sns"),
        (
            lambda: aws.sqs.Queue("q", fifo_queue=True, content_based_deduplication=False),
            None,
            "content_based_deduplication",
        ),
        (lambda: aws.cloudwatch.EventBus("b"), {"a": "$.id"}, "whole events to a bus"),
        (lambda: f"arn:aws:sqs:{WEST}:q", None, "is in eu-west-1"),
    ],
)
def test_targets_that_eventbridge_could_not_deliver_to(target, transform, said):
    refused(lambda: ff.EventRouter("r", {"a": ff.Route(ANY, target(), transform)}), said)


def test_an_environment_or_a_policy_over_its_limit_once_it_is_known():
    large = pulumi.Output.secret
    refused(
        lambda: ff.BufferedWorker("w", ff.Handler(SAME, env={"KEY": large("x" * 4000)})),
        r"w\.worker: its environment has",
        preview=False,
    )
    many = [ff.allow("s3:GetObject", [f"arn:aws:s3:::bucket-{n}/*" for n in range(400)])]
    refused(
        lambda: ff.BufferedWorker("w", ff.Handler(SAME, grants=many)),
        r"w\.worker: its policy has",
        preview=False,
    )


def test_only_a_partner_can_send_to_its_bus():
    partner = "aws.partner/example.com/1234/orders"
    arn = f"arn:aws:events:us-east-1:123456789012:event-bus/{partner}"

    def router(**options):
        return ff.EventRouter("r", {"a": ff.Route(ANY, aws.sqs.Queue("q"))}, partner, **options)

    mock_program(router, preview=True)
    refused(lambda: ff.BufferedWorker("w", SAME, to=arn), "w: it would send to a partner's bus")
    refused(lambda: ff.BufferedWorker("w", SAME, to=router()), "w: it would send to a partner's")
    refused(lambda: router(triggers=[ff.Schedule("rate(1 day)")]), "r: triggers=: it would send")
