"""A test that deploys several programs sees and mends them all, in both stacks."""

import pulumi
import pulumi_aws as aws
import pytest

import fanfold_tools
import pulumi_fanfold as ff
from support import work

BAD = {"do": "fail"}


def owner():
    out = aws.sqs.Queue("out")
    steps = ff.ComposablePipeline("steps", {"check": work("obey")}, retries=0, to=out)
    ff.BufferedWorker("door", work("same"), triggers=[ff.Http()], to=ff.Runs("jobs"))
    ff.BufferedWorker("twin", work("same"))
    pulumi.export("ref", steps.ref)


def sender():
    steps = ff.Remote(pulumi.StackReference("owner/dev").require_output("ref"))
    ff.SprayFanout("spray", to=steps)
    ff.BufferedWorker("own", work("obey"), retries=0)
    ff.BufferedWorker("twin", work("double"), to=aws.sqs.Queue("doubles"))


def bystander():
    aws.sqs.Queue("idle")


@pytest.fixture(scope="module", params=["memory", "local"])
def stack(request):
    with getattr(fanfold_tools, f"{request.param}_stack")([owner, sender]) as stack:
        stack.send("spray", [1, BAD])
        stack.wait()
        stack.send("own", BAD)
        stack.wait()
        yield stack


def places(letters):
    return sorted(letter.where for letter in letters)


def test_the_dead_letters_of_both_are_listed_and_counted(stack):
    assert places(stack.dead_letters()) == ["own.worker", "steps.check"]
    assert stack.count_dead_letters() == 2
    assert len(stack.dead_letters(limit=1)) == 1


def test_a_component_or_a_function_of_either_narrows_them(stack):
    assert places(stack.dead_letters("steps")) == ["steps.check"]
    assert places(stack.dead_letters(function="check")) == ["steps.check"]
    assert places(stack.dead_letters(function="worker")) == ["own.worker"]
    with pytest.raises(Exception, match="There is no function 'absent'"):
        stack.dead_letters(function="absent")


def test_a_redrive_sends_the_letters_of_both(stack):
    for narrowing, count in (({}, 2), ({"name": "steps"}, 1), ({"function": "check"}, 1)):
        assert stack.redrive(**narrowing) == count
        stack.wait()


def test_what_the_other_program_handled_and_received_is_shown(stack):
    assert (stack.handled("steps.check"), stack.received("out")) == ([1], [1])


def test_the_other_programs_component_can_be_started_and_its_run_read(stack):
    sent, posted = stack.send("door", 5), stack.request("door", body=6).json()["chain"]
    stack.wait()
    assert [stack.get_run("jobs", chain).result for chain in (sent, posted)] == [5, 6]
    assert stack.cancel("jobs", sent) is False


def test_a_name_means_the_stacks_own_and_is_refused_if_two_others_have_it(stack):
    stack.send("twin", 2)
    stack.wait()
    assert (stack.handled("twin.worker"), stack.received("doubles")) == ([2], [4])

    third = stack.deploy(bystander)
    assert len(third.dead_letters()) == 2
    for ask in (lambda: third.send("twin", 1), lambda: third.handled("twin.worker")):
        with pytest.raises(LookupError, match="is in owner/dev and sender/dev"):
            ask()
