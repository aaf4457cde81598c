"""AWS's limits fail the first preview, in which no resource has a name yet."""

import re
import traceback

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from deploy_check.programs import SAME, SECRET
from deploy_check.reading import one
from fanfold_tools.mock_engine.mocks import mock_program

ROLE = "arn:aws:iam::123456789012:role/shared"


def refusal(program, *, preview):
    with pytest.raises(ValueError) as caught:
        mock_program(program, preview=preview)
    return "".join(traceback.format_exception(caught.value))


def sharing(role, steps):
    def program():
        handler = ff.Handler(SAME, role=role())
        ff.ComposablePipeline("enrich", {f"step-{n}": handler for n in range(steps)})

    return program


@pytest.mark.parametrize(
    "role", [lambda: ROLE, lambda: aws.iam.Role("shared", assume_role_policy="{}")]
)
def test_steps_that_share_a_role_are_refused_when_their_policies_outgrow_it(role):
    mock_program(sharing(role, 3), preview=True)
    assert "share one role=" in refusal(sharing(role, 8), preview=True)


def test_the_first_preview_measures_an_environment_as_the_deploy_does():
    def program():
        to = [ff.Reducer("join", ff.All()), ff.BufferedWorker("next", SAME)]
        ff.BufferedWorker("w", ff.Handler(SAME, env={"LIST": "é" * 1800}), to=to)

    said = r"w\.worker: its environment has ([\d,]+) bytes.* largest variable is LIST"
    first, real = (re.search(said, refusal(program, preview=each))[1] for each in (True, False))
    assert first == real


@pytest.mark.parametrize("preview", [True, False])
def test_the_error_for_a_large_environment_shows_none_of_its_values(preview):
    def program():
        env = {"PLAIN": SECRET * 600, "TOKEN": pulumi.Output.secret(SECRET)}
        ff.BufferedWorker("w", ff.Handler(SAME, env=env))

    said = refusal(program, preview=preview)
    assert "its environment has" in said
    assert SECRET not in said


def test_a_fifo_queue_has_high_throughput_unless_duplicates_may_be_in_other_groups():
    def program():
        ff.BufferedWorker("fast", SAME, fifo=True, group_by="customer")
        ff.BufferedWorker("exact", SAME, fifo=True, group_by="customer", dedupe_by="order")
        ff.BufferedWorker("standard", SAME)

    run = mock_program(program)

    def mode(name):
        inputs = one(run, "sqs:Queue", f"{name}--worker--queue").inputs
        return inputs.get("deduplicationScope"), inputs.get("fifoThroughputLimit")

    assert mode("fast") == ("messageGroup", "perMessageGroupId")
    assert mode("exact") == ("queue", "perQueue")
    assert mode("standard") == (None, None)
