"""The removal of a component that no program sees. tests/engine has it in the real plugin."""

import json

import pulumi
import pulumi_aws as aws
import pytest

from deploy_check.programs import everything
from fanfold.contract.removal import REMOVAL, WAIVER_KEY
from fanfold_tools import memory_stack
from fanfold_tools.mock_engine.deployment import DeployError
from fanfold_tools.mock_engine.mocks import mock_program
from features.test_refused_edits import (
    LETTER,
    NO_NUMBER,
    break_keepers,
    dlq_of,
    fanout,
    nothing,
    queues,
    take_one,
    was,
    worker,
)
from pulumi_fanfold.program import Program
from pulumi_fanfold.pulumi_internals import stack_resource
from pulumi_fanfold.resources.guard.census import possible_work
from pulumi_fanfold.resources.guard.deployed import State

DISCARD = {"fanfold:discard": ["it"]}


@pytest.fixture
def hosted(monkeypatch):
    monkeypatch.setattr(Program, "is_hosted", True)


def with_a_dead_letter(stack, program):
    stack.update(program)
    stack.send("it", NO_NUMBER)
    stack.wait()


def test_a_component_of_another_language_is_kept_while_it_holds_work(hosted):
    with memory_stack(nothing) as stack:
        with_a_dead_letter(stack, worker())
        had = {each.urn for each in stack.deployment.resources}

        with pytest.raises(DeployError, match=f"stopped before it deleted it.*{LETTER}"):
            stack.update(nothing)
        assert {each.urn for each in stack.deployment.resources} == had

        take_one(stack, dlq_of(stack))
        stack.update(nothing)
        assert not queues(stack)


def test_a_component_that_is_declared_in_an_apply_is_kept_until_it_is_discarded():
    def late(declare):
        return lambda: aws.sqs.Queue("first").url.apply(lambda _: declare() and None)

    with memory_stack(nothing) as stack:
        with_a_dead_letter(stack, late(worker()))
        with pytest.raises(DeployError, match=f"{LETTER}.*deploy once with it in the config"):
            stack.update(late(nothing))

        break_keepers(stack)
        stack.update(late(worker()), config=DISCARD)
        stack.update(late(nothing), config=DISCARD)
        assert not queues(stack)


def test_a_component_of_another_language_is_edited_while_it_holds_work(hosted):
    def program(**options):
        # The engine gives a plugin the stack as the parent.
        return lambda: worker(opts=pulumi.ResourceOptions(parent=stack_resource()), **options)()

    with memory_stack(nothing) as stack:
        with_a_dead_letter(stack, program())

        stack.update(program(memory=512))

        assert len(stack.dead_letters()) == 1


def test_a_name_that_is_taken_out_of_the_config_is_checked_again(hosted):
    with memory_stack(nothing) as stack:
        stack.update(worker(), config=DISCARD)
        with_a_dead_letter(stack, worker())

        with pytest.raises(DeployError, match=LETTER):
            stack.update(nothing)


def test_a_rename_does_not_let_the_renamed_component_go_unchecked(hosted):
    with memory_stack(nothing) as stack:
        with_a_dead_letter(stack, worker())
        stack.update(worker("new", opts=was("it")))

        with pytest.raises(DeployError, match=r"new\.worker has 1 dead letter"):
            stack.update(nothing)


def test_what_a_program_judged_long_ago_is_checked_again(monkeypatch):
    with memory_stack(worker()) as stack:
        # The program lets the component go, and the update stops before it deletes anything.
        next(stack.updating(lambda: aws.sqs.Queue("other")))
        stack.advance("1h")
        monkeypatch.setattr(Program, "is_hosted", True)
        with_a_dead_letter(stack, worker())

        with pytest.raises(DeployError, match=LETTER):
            stack.update(nothing)


def test_a_keeper_may_read_another_bucket_s_waiver_only_while_it_is_moved_from_there():
    def policy():
        [found] = [r for r in stack.deployment.of_type("RolePolicy") if r.name.endswith("keeper")]
        return found.inputs["policy"]

    with memory_stack(worker()) as stack:
        old = stack.manifest("it").bucket
        stack.update(worker(), config={"aws:region": "eu-west-1"})
        assert f"{old}/{WAIVER_KEY}" in policy()

        stack.update(worker(), config={"aws:region": "eu-west-1"})
        assert WAIVER_KEY not in policy()


def test_a_retained_component_is_not_checked():
    with memory_stack(nothing) as stack:
        with_a_dead_letter(stack, worker(opts=pulumi.ResourceOptions(retain_on_delete=True)))
        break_keepers(stack)

        stack.update(nothing)

        assert not stack.deployment.of_type("Invocation")


def test_a_retained_fanout_keeps_its_workers_subscription():
    retained = fanout(opts=pulumi.ResourceOptions(retain_on_delete=True))
    with memory_stack(retained) as stack:
        stack.update(retained)

        [subscription] = stack.deployment.of_type("TopicSubscription")
        assert subscription.retain_on_delete


def test_a_keeper_that_does_not_answer_is_reported_with_the_way_out(caplog):
    with memory_stack(worker()) as stack:
        [check] = stack.deployment.of_type("Invocation")
        break_keepers(stack)

        with pytest.raises(Exception, match="TooManyRequests"):
            stack.update(nothing, config=DISCARD)

    assert f"pulumi state delete '{check.urn}'" in caplog.text


def test_each_check_asks_what_a_program_would_ask_and_waits_for_every_part():
    deployment = mock_program(everything)
    checks = {each.urn: each for each in deployment.of_type("Invocation")}
    components = State(deployment.state()).components

    assert len(checks) == len(components)
    for owner in components:
        [check] = [checks[each.urn] for each in owner.attached if each.urn in checks]
        works = possible_work(owner, {*owner.parts}, watch_survivors=True)
        asked = json.loads(check.inputs["input"])[REMOVAL]
        assert sorted(map(json.dumps, asked)) == sorted(map(json.dumps, works))
        assert {each.urn for each in owner.parts} <= {*check.dependencies}
