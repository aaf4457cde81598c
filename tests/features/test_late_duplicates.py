"""A message belongs to a run by when it was sent, however late a function reads it."""

import os
from contextlib import contextmanager

import pytest

import fanfold
import pulumi_fanfold as ff
from fanfold_tools.operations.runs import list_runs
from features.operating import errors, state
from features.places import HANDLER, PASSING
from features.test_held_duplicates import FIRST_COMPONENTS, WAYS, flow


@contextmanager
def backlog(stack):
    """Keep the first component's functions from their work. Unlike a pause, it renews nothing."""
    client, functions = stack.client("lambda"), stack.manifest("it").functions
    names = [each.name for key, each in functions.items() if key != "keeper"]
    for name in names:
        client.put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=0)
    switch_mappings(client, names, False)
    yield
    for name in names:
        client.delete_function_concurrency(FunctionName=name)
    switch_mappings(client, names, True)


def switch_mappings(client, names, is_on):
    for name in names:
        for mapping in client.list_event_source_mappings(FunctionName=name)["EventSourceMappings"]:
            client.update_event_source_mapping(UUID=mapping["UUID"], Enabled=is_on)


@pytest.mark.parametrize("way", ["id", "large event", "topic", "bus"])
@pytest.mark.parametrize(
    ("first", "sent", "held"),
    [("FIFO", "20d", "12d"), ("FIFO", "20d", "60d"), ("worker", "29d", "60d")],
)
def test_one_that_is_paused_past_its_runs_keep_starts_no_run(operate, way, first, sent, held):
    stack = operate(flow(first), lambda event: [1, 2])
    WAYS[way](stack)
    stack.advance(sent)
    stack.cli("pause", "it")
    stack.advance("1h")
    WAYS[way](stack)
    stack.advance(held)
    stack.cli("unpause", "it")
    stack.redrive()
    stack.wait()

    assert len(stack.handled("all.handler")) == 1
    assert (errors(stack), list(list_runs(stack))) == ([], [])


@pytest.mark.parametrize(
    ("way", "first"),
    [("id", "worker"), ("topic", "pipeline"), ("id", "fan-out"), ("invoked", "fan-out")],
)
@pytest.mark.parametrize("run_by", [None, "'one'"])
def test_one_in_a_backlog_that_outlasts_a_short_keep_starts_no_run(operate, way, first, run_by):
    stack = operate(flow(first, keep="1h", run_by=run_by), lambda event: [1, 2])
    WAYS[way](stack)
    stack.advance("30m")
    with backlog(stack):
        WAYS[way](stack)
        stack.advance("3d")
    stack.advance("1h")

    assert len(stack.handled("all.handler")) == 1
    assert (errors(stack), list(list_runs(stack))) == ([], [])


def test_one_in_lambdas_own_queue_goes_by_its_senders_date(operate, monkeypatch):
    stack = operate(flow("fan-out", keep="1h"), lambda event: [1, 2])
    WAYS["id"](stack)
    stack.advance("30m")
    with monkeypatch.context() as patch:
        patch.setattr(stack.account.world, "delay", lambda: 3 * 3600)
        WAYS["id"](stack)
    stack.advance("4h")

    assert len(stack.handled("all.handler")) == 1
    assert (errors(stack), list(list_runs(stack))) == ([], [])


def test_one_that_sqs_dead_letters_after_keep_starts_no_run(operate):
    stack = operate(flow("worker", keep="1h"), lambda event: [1, 2])
    client, worker = stack.client("lambda"), stack.manifest("it").functions["worker"].name
    WAYS["topic"](stack)
    stack.advance("59m")
    client.put_function_concurrency(FunctionName=worker, ReservedConcurrentExecutions=0)
    WAYS["topic"](stack)
    stack.advance("3d")
    client.delete_function_concurrency(FunctionName=worker)
    assert stack.redrive() == 1
    stack.wait()

    assert len(stack.handled("all.handler")) == 1
    assert (errors(stack), list(list_runs(stack))) == ([], [])


@pytest.mark.parametrize("way", ["id", "topic"])
@pytest.mark.parametrize("first", FIRST_COMPONENTS)
@pytest.mark.parametrize(("keep", "sent"), [("30d", "719h"), ("365d", "300d")])
def test_one_whose_run_is_kept_longer_than_its_list_makes_no_list(operate, way, first, keep, sent):
    stack = operate(flow(first, keep=keep), lambda event: [1, 2])
    WAYS[way](stack)
    stack.advance(sent)
    WAYS[way](stack)
    stack.wait()

    assert len(stack.handled("all.handler")) == 1
    assert errors(stack) == []


@pytest.mark.parametrize("way", ["id", "topic", "invoked"])
@pytest.mark.parametrize("run_by", [None, "'one'"])
def test_one_that_is_sent_after_keep_is_a_new_run(operate, way, run_by):
    stack = operate(flow("fan-out", keep="1h", run_by=run_by), lambda event: [1, 2])
    WAYS[way](stack)
    stack.advance("62m")
    assert list(list_runs(stack)) == []
    WAYS[way](stack)
    stack.advance("10m")

    assert len(stack.handled("all.handler")) == 2
    assert [each.run.state for each in list_runs(stack)] == ["done"]


def test_a_late_duplicates_result_is_known_for_the_runs_own(operate):
    stack = operate(lambda: ff.BufferedWorker("it", HANDLER, to=ff.Runs("jobs", keep="1h")))
    WAYS["id"](stack)
    stack.advance("30m")
    with backlog(stack):
        WAYS["id"](stack)
        stack.advance("3d")
    stack.wait()

    assert len(stack.handled("it.worker")) == 2
    assert (errors(stack), list(list_runs(stack))) == ([], [])


def test_a_run_cannot_be_read_by_its_key_after_keep(operate):
    stack = operate(flow("worker", keep="1h", run_by="'one'"), lambda event: [1, 2])
    WAYS["id"](stack)
    stack.advance("59m")
    assert stack.get_run("jobs", key="one").state == "done"
    stack.advance("3m")
    with pytest.raises(LookupError):
        stack.get_run("jobs", key="one")


def sending_into_runs(sender, run_by=None):
    def program():
        jobs = ff.Runs("jobs", keep="1h", run_by=run_by)
        it = ff.SprayFanout("it", to=ff.Reducer("all", ff.All(), PASSING, to=jobs))
        sender(ff.Handler(HANDLER, env={"IT": it.ref}, grants=[ff.write(it)]))

    return program


@pytest.mark.parametrize("run_by", [None, "'one'"])
def test_a_handler_that_is_redriven_for_months_starts_its_run_once(operate, run_by):
    def send_and_fail(payload):
        fanfold.send(os.environ["IT"], [1, 2])
        raise fanfold.Fail("broken")

    program = sending_into_runs(lambda handler: ff.BufferedWorker("job", handler), run_by)
    stack = operate(program, send_and_fail)
    stack.send("job", "go")
    for _ in range(6):
        stack.advance("12d")
        assert stack.redrive() == 1
    stack.advance("10m")

    assert len(stack.handled("all.handler")) == 1
    assert (errors(stack), list(list_runs(stack))) == ([("worker", "Fail")], [])


def test_a_long_job_may_give_a_new_run_the_id_of_one_that_it_started(operate):
    def remind(day):
        fanfold.send(os.environ["IT"], [1, 2], id="reminder")

    program = sending_into_runs(lambda handler: ff.LoopingStateMachine("job", handler, wait="1d"))
    stack = operate(program, remind)
    stack.send("job", [1, 2, 3])
    stack.advance("2d")
    stack.advance("10m")

    assert len(stack.handled("all.handler")) == 3
    assert (errors(stack), state(stack, "reminder")) == ([], "done")
