"""A preview of a stack that is deployed, and an update that leaves resources out."""

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from deploy_check.programs import ANY, SAME, everything
from fanfold_tools.mock_engine.deployment import DeployError
from fanfold_tools.mock_engine.mocks import mock_program

CONFIG = {"fanfold:dashboard": True, "fanfold:advanced": {"build_for": "none"}}


def table(**inputs):
    return aws.dynamodb.Table("table", hash_key="pk", **inputs)


def with_no_optional_input():
    queue, topic = aws.sqs.Queue("queue"), aws.sns.Topic("topic")
    secret = aws.secretsmanager.Secret("secret")
    parameter = aws.ssm.Parameter("parameter", type="String", value="x")
    owned = [table(), queue, topic, secret, parameter]
    grants = [grant(each) for each in owned for grant in (ff.read, ff.write)]
    source = ff.Queue(aws.sqs.Queue("source"))
    ff.BufferedWorker("w", ff.Handler(SAME, grants=grants), to=[queue, topic], triggers=source)
    ff.EventRouter("router", {"all": ff.Route(ANY, [queue, topic])})


def changed(preview, deployed):
    def inputs(resource):
        return resource and {key: v for key, v in resource.inputs.items() if key != "code"}

    return [r.name for r in preview.resources if inputs(r) != inputs(deployed.former_self(r))]


@pytest.mark.parametrize("program", [with_no_optional_input, everything])
def test_a_preview_of_an_unchanged_program_shows_no_change(program):
    deployed = mock_program(program, CONFIG)
    preview = mock_program(program, CONFIG, preview=True, deployed=deployed)

    assert changed(preview, deployed) == []
    assert len(preview.resources) == len(deployed.resources)


def test_a_preview_shows_that_a_key_which_is_not_made_yet_will_change_the_policy():
    def program(is_encrypted=False):
        key = aws.kms.Key("key").arn if is_encrypted else None
        queue = aws.sqs.Queue("queue", kms_master_key_id=key)
        ff.BufferedWorker("w", ff.Handler(SAME, grants=[ff.write(queue)]))

    deployed = mock_program(program, CONFIG)
    preview = mock_program(lambda: program(True), CONFIG, preview=True, deployed=deployed)

    assert sorted(changed(preview, deployed)) == ["key", "queue", "w--worker"]


def first():
    ff.BufferedWorker("first", SAME)


def every_component():
    everything(private=lambda value: value)


@pytest.mark.parametrize("later", [with_no_optional_input, every_component])
def test_one_component_can_be_updated_while_others_are_not_deployed_yet(later):
    def whole():
        first()
        later()

    config = {**CONFIG, "fanfold:overrides": {"first": {"memory": 512}}}
    run = mock_program(
        whole,
        config,
        deployed=mock_program(first, CONFIG),
        skip=lambda resource: not resource.name.startswith("first"),
    )

    assert [f.inputs["memorySize"] for f in run.of_type("Function") if f.id] == [512, 512]


def test_pulumi_is_left_to_refuse_a_component_whose_own_target_is_left_out():
    def program():
        ff.BufferedWorker("w", SAME, to=aws.sqs.Queue("out"))

    with pytest.raises(DeployError, match=r"depends on .*::out, which this update leaves out"):
        mock_program(program, CONFIG, skip=lambda resource: resource.name == "out")


def test_a_none_that_no_skipped_resource_explains_is_still_refused():
    def program():
        nothing = aws.sqs.Queue("queue").arn.apply(lambda _: None)
        ff.BufferedWorker("w", SAME, to=ff.Remote(pulumi.Output.from_input(nothing)))

    with pytest.raises(ValueError, match="not a component's ref"):
        mock_program(program, CONFIG)
