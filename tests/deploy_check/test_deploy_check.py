from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest

import deploy_check
import pulumi_fanfold as ff
from deploy_check import graph
from deploy_check.programs import ELSEWHERE, SAME, SECRET, elsewhere, plain
from deploy_check.reading import made
from fanfold_tools.mock_engine.engine import run_program
from fanfold_tools.mock_engine.mocks import mock_program

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(main.parent.name for main in ROOT.glob("stacks/*/__main__.py"))


@pytest.fixture(scope="module")
def references():
    return {"organization/digest/dev": mock_program(ROOT).exports}


@pytest.mark.parametrize(
    ("example", "stack"), [*((e, "dev") for e in EXAMPLES), ("digest", "prod")]
)
def test_each_example_passes_and_previews_whole(example, stack, references):
    folder = ROOT if example == "digest" else ROOT / "stacks" / example
    run = mock_program(folder, stack=stack, references=references)
    preview = mock_program(folder, stack=stack, references=references, preview=True)

    assert deploy_check.faults(run) == []
    assert graph.unseen_in_preview(preview, run) == []


def test_every_component_passes():
    kinds = {r.type for r in plain().resources if r.type.startswith("fanfold:")}
    assert len(kinds) == 10
    assert deploy_check.faults(plain()) == []


def test_another_partition_company_settings_secrets_and_odd_names_pass():
    assert {r.region for r in made(elsewhere())} == {ELSEWHERE}
    assert deploy_check.faults(elsewhere()) == []


def test_a_preview_with_every_output_unknown_shows_every_resource():
    assert graph.unseen_in_preview(elsewhere(preview=True), elsewhere()) == []


def test_a_preview_runs_while_the_provider_itself_is_unknown():
    def program():
        ff.LoopingStateMachine("loop", SAME, triggers=[ff.Schedule("rate(1 day)")])

    # Such a provider answers each invoke with nothing.
    preview = run_program(
        program, create=lambda r: dict(r.inputs), call=lambda *_: {}, preview=True
    )
    assert graph.unseen_in_preview(preview, mock_program(program)) == []


def test_secrets_stay_secret():
    assert list(graph.leaks(elsewhere(), SECRET)) == []
    holders = {key for r in elsewhere().resources for key in r.secret_inputs}
    assert holders >= {"environment", "filterPolicy", "target"}


def test_the_check_finds_a_secret_in_the_clear():
    assert any("join--handler" in fault for fault in graph.leaks(plain(), SECRET))


def test_the_check_finds_a_resource_that_a_preview_would_miss():
    def program():
        aws.sqs.Queue("early").arn.apply(lambda _: aws.sqs.Queue("late"))

    [urn] = graph.unseen_in_preview(mock_program(program, preview=True), mock_program(program))
    assert urn.endswith("::late")


def test_two_resources_of_one_name_fail_the_run():
    def program():
        worker = ff.BufferedWorker("a", SAME)
        aws.sqs.Queue("a--worker--dlq", opts=pulumi.ResourceOptions(parent=worker))

    with pytest.raises(ValueError, match="Duplicate resource URN"):
        mock_program(program)
