"""A run's state is true whenever work has stopped."""

import json

import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.contract.message import Message
from fanfold.transport.run_table import RunTable, status_of
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.operations.dead_letter_queues import DeadLetterQueues, Selection
from fanfold_tools.operations.groups import Group
from fanfold_tools.operations.joins import open_joins
from features.runs_support import at, callback, item, job, state, tokens


def program():
    jobs, outbox = ff.Runs("jobs"), aws.sqs.Queue("outbox")
    # Every run waits here before it ends, so that "running" can be seen after a redrive.
    gate = ff.Delay("gate", "100d", to=jobs)
    ff.ComposablePipeline("steps", {"a": at("a"), "b": at("b")}, to=gate)
    ff.LoopingStateMachine("loop", at("loop"), at("load", "items"), to=gate)
    callback("ask", outbox, to=gate)

    def fan_out(name, strategy, to=gate, **options):
        join = ff.Reducer(f"{name}-join", strategy, to=to, **options)
        waits = callback(f"{name}-job", outbox, to=join)
        ordered = ff.BufferedWorker(f"{name}-fifo", at("fifo"), fifo=True, to=waits)
        return ff.SprayFanout(name, at(name, "items"), at("worker"), to=ordered)

    fan_out("strict", ff.All())
    fan_out("tolerant", ff.All(1))
    fan_out("partial", ff.All(), on_deadline="partial")
    inner = fan_out("inner", ff.All(), to=ff.Reducer("outer-join", ff.All(1), to=gate))
    ff.SprayFanout("outer", job("items"), to=inner)
    paused = ff.BufferedWorker("slow", at("slow"), rate="1/h", to=_hasty_join(gate))
    ff.SprayFanout("hasty", job("items"), to=paused)
    ff.SprayFanout("long", job("numbers"), to=ff.Reducer("long-join", ff.All(), to=gate))
    sides = [ff.BufferedWorker(side, at(side), to=jobs) for side in ("left", "right")]
    ff.BufferedWorker("fork", job("echo"), to=sides)


def _hasty_join(to):
    return ff.Reducer("hasty-join", ff.All(), deadline="30m", to=to)


@pytest.fixture
def stack(fanfold_stack):
    return fanfold_stack(program)


@pytest.fixture
def mend(monkeypatch):
    return lambda *places: monkeypatch.setenv("MENDED", " ".join(places))


def error(stack, chain):
    assert state(stack, chain) == "failed"
    return stack.get_run("jobs", chain).error


def ends_as(stack, chain):
    stack.advance("101d")
    return state(stack, chain)


def take(stack, action, name=None):
    """Act on the dead letters whose payload has this name, or on all of them."""
    letters = stack.dead_letters()
    chosen = [each for each in letters if name is None or each.payload["name"] == name]
    selection = Selection(letter_ids=frozenset(each.letter_id for each in chosen))
    taken = DeadLetterQueues(stack, selection).take(lambda each: action(each, stack.sender))
    assert taken.count == len(chosen) > 0


def redrive(stack, name=None):
    take(stack, lambda letter, sender: letter.send_again(sender), name)


def drop(stack, name=None):
    take(stack, lambda letter, sender: letter.report_dropped(sender), name)


def answer_all(stack, name):
    for token in tokens(stack).values():
        stack.resume(f"{name}-job", token, "ok")


def test_each_failure_and_each_redrive_shows(stack, mend):
    chain = stack.send("steps", item("order", a="fail", b="fail"))
    assert error(stack, chain) == "steps.a: Fail: order is broken"
    redrive(stack)
    assert error(stack, chain) == "steps.a: Fail: order is broken"
    mend("a")
    redrive(stack)
    assert error(stack, chain) == "steps.b: Fail: order is broken"
    assert stack.get_run("jobs", chain).ended is None
    mend("a", "b")
    redrive(stack)
    assert state(stack, chain) == "running"
    assert stack.get_run("jobs", chain).error is None
    assert ends_as(stack, chain) == "done"


def test_a_failure_that_is_reported_after_its_redrive_changes_nothing(stack):
    chain = stack.send("steps", item("order"))
    runs = RunTable(stack.cloud, stack.manifest("jobs").entry)
    for rounds, error in ((1, ""), (0, "late")):
        status = status_of(Message(chain, chain), "letter", rounds, error)
        assert not runs.record_signals({0: status})
    assert state(stack, chain) == "running"


def test_a_second_copy_of_a_redrive_does_not_hide_the_next_failure(stack):
    chain = stack.send("ask", item("job"))
    stack.resume("ask", tokens(stack)["job"], error="first")
    stack.wait()
    [letter] = stack.dead_letters()
    redrive(stack)
    assert state(stack, chain) == "running"
    stack.resume("ask", tokens(stack)["job"], error="second")
    stack.wait()
    letter.send_again(stack.sender)
    assert error(stack, chain) == "ask.start: CallbackFailed: second"


def test_a_duplicate_that_fails_with_no_dead_letter_does_not_fail_the_run(stack, mend):
    mend("ask")
    message = stack.start("ask", item("job", ask="fail"))
    stack.resume("ask", tokens(stack)["job"], "ok")
    stack.wait()
    too_deep = message._replace(hops=1000)
    stack.sender.post(stack.manifest("ask").entry, too_deep)
    assert state(stack, message.chain) == "running"
    assert stack.dead_letters() == []


def test_a_failed_loop_is_mended_by_each_redrive(stack, mend):
    chain = stack.send("loop", {"items": [item("x", loop="fail")], "do": {"load": "fail"}})
    assert error(stack, chain).startswith("loop.load: Fail")
    mend("load")
    for _ in range(2):
        redrive(stack)
        assert error(stack, chain) == "loop.worker: Fail: x is broken"
    mend("load", "loop")
    redrive(stack)
    assert state(stack, chain) == "running"
    assert ends_as(stack, chain) == "done"


def test_an_item_fails_its_run_while_the_others_wait_and_each_must_be_redriven(stack, mend):
    items = [item("x", worker="fail"), item("y", fifo="fail"), item("z")]
    chain = stack.send("strict", {"items": items})
    assert error(stack, chain) == "strict.worker: Fail: x is broken"
    mend("worker", "fifo")
    redrive(stack, "x")
    assert state(stack, chain) == "failed"
    redrive(stack, "y")
    assert state(stack, chain) == "running"

    waiting = tokens(stack)
    stack.resume("strict-job", waiting["x"], "ok")
    stack.resume("strict-job", waiting["z"], "ok")
    assert state(stack, chain) == "running"
    stack.resume("strict-job", waiting["y"], error="again")
    assert error(stack, chain) == "strict-job.start: CallbackFailed: again"
    redrive(stack)
    assert state(stack, chain) == "running"
    answer_all(stack, "strict")
    assert ends_as(stack, chain) == "done"


def test_failures_that_are_tolerated_do_not_fail_the_run(stack, mend):
    one = stack.send("tolerant", {"items": [item("x", worker="fail"), item("w")]})
    two = stack.send("tolerant", {"items": [item("y", worker="fail"), item("z", fifo="fail")]})
    assert state(stack, one) == "running"
    assert error(stack, two).startswith("tolerant-join: TooManyFailures: more than 1 of 2 items")
    mend("worker")
    redrive(stack, "y")
    assert state(stack, two) == "running"
    answer_all(stack, "tolerant")
    assert (ends_as(stack, one), state(stack, two)) == ("done", "done")


def test_a_failure_does_not_fail_a_run_whose_all_closes_at_its_deadline(stack):
    chain = stack.send("partial", {"items": [item("x", worker="fail")]})
    assert state(stack, chain) == "running"
    stack.advance("2d")
    assert ends_as(stack, chain) == "done"


def test_the_outermost_all_decides(stack, mend):
    def broken(name):
        return {"items": [item(name, worker="fail")]}

    one = stack.send("outer", {"items": [broken("x"), {"items": []}]})
    two = stack.send("outer", {"items": [broken("y"), broken("z")]})
    assert state(stack, one) == "running"
    assert error(stack, two).startswith("outer-join: TooManyFailures")
    mend("worker")
    redrive(stack, "y")
    assert state(stack, two) == "running"


@pytest.mark.parametrize("is_put_off", [True, False])
def test_a_deadline_fails_the_run_until_it_is_put_off_or_the_group_closes(stack, is_put_off):
    chain = stack.send("hasty", {"items": [item("x"), item("y")]})
    stack.advance("35m", wait=False)
    assert stack.get_run("jobs", chain).error.startswith("hasty-join: DeadlineExceeded")
    if is_put_off:
        redrive(stack)
    stack.advance("1m" if is_put_off else "2h", wait=False)
    assert stack.get_run("jobs", chain).state == "running"


def refusing(monkeypatch, service, operation, is_refused):
    real = getattr(service, operation)

    def call(caller, **request):
        if is_refused(caller and str(caller), json.dumps(request, default=str)):
            raise AwsError("InternalFailure", "an outage")
        return real(caller, **request)

    monkeypatch.setattr(service, operation, call)


def test_each_chunk_that_could_not_be_published_must_be_redriven(stack, monkeypatch):
    with monkeypatch.context() as outage:
        refusing(outage, stack.account.sqs, "send_message_batch", lambda *r: "-packs" in r[1])
        chain = stack.send("long", 2500)
        assert error(stack, chain).startswith("long.load: ")
    first, *others = stack.dead_letters()
    assert others
    DeadLetterQueues(stack, Selection(letter_ids=frozenset([first.letter_id]))).take(
        lambda letter: letter.send_again(stack.sender)
    )
    assert state(stack, chain) == "failed"
    redrive(stack)
    assert state(stack, chain) == "running"
    assert ends_as(stack, chain) == "done"


def test_a_loop_that_could_not_be_resumed_is_mended_by_the_next_redrive(stack, mend, monkeypatch):
    chain = stack.send("loop", {"items": [item("x", loop="fail")]})
    assert error(stack, chain) == "loop.worker: Fail: x is broken"
    mend("loop")
    with monkeypatch.context() as outage:
        refusing(outage, stack.account.states, "start_execution", lambda *request: True)
        redrive(stack)
        assert error(stack, chain).startswith("loop.load: ")
    redrive(stack)
    assert state(stack, chain) == "running"
    assert ends_as(stack, chain) == "done"


def test_a_joins_own_dead_letter_fails_the_run(stack, monkeypatch):
    with monkeypatch.context() as outage:
        refusing(outage, stack.account.lambda_, "invoke", lambda *r: r[0] == "long-join.join")
        chain = stack.send("long", 2)
        assert error(stack, chain).startswith("long-join.join: ")
    redrive(stack)
    assert state(stack, chain) == "running"
    assert ends_as(stack, chain) == "done"


def test_a_relays_own_dead_letter_fails_the_run(stack, monkeypatch):
    with monkeypatch.context() as outage:
        refusing(outage, stack.account.lambda_, "invoke", lambda *r: r[0] is not None)
        chain = stack.send("steps", item("order"))
        assert "relay: " in error(stack, chain)
    redrive(stack)
    assert state(stack, chain) == "running"
    assert ends_as(stack, chain) == "done"


@pytest.mark.parametrize("start", ["steps", "loop", "ask", "strict", "strict-join"])
def test_dropping_the_letter_that_is_the_whole_run_ends_it(stack, start):
    whole = {**item("x", a="fail", ask="fail", strict="fail"), "items": [item("y", loop="fail")]}
    chain = stack.send(start, whole)
    assert state(stack, chain) == "failed"
    drop(stack)
    assert state(stack, chain) == "dropped"


def test_dropping_an_items_letter_lets_the_run_go_on(stack):
    chain = stack.send("strict", {"items": [item("x", worker="fail"), item("y")]})
    assert state(stack, chain) == "failed"
    drop(stack)
    assert state(stack, chain) == "running"


@pytest.mark.parametrize(("action", "then"), [("close", "running"), ("abandon", "dropped")])
def test_an_operator_can_end_the_group_of_a_failed_run(stack, action, then):
    chain = stack.send("strict", {"items": [item("x", worker="fail")]})
    assert state(stack, chain) == "failed"
    [join] = open_joins(stack)
    Group(stack, join).ask_to(action)
    assert state(stack, chain) == then


@pytest.mark.parametrize(("start", "place"), [("steps", "b"), ("loop", "load"), ("outer", "")])
def test_a_drop_ends_the_run(stack, start, place):
    chain = stack.send(start, {"do": {place: "drop"}})
    assert state(stack, chain) == "dropped"
    assert stack.get_run("jobs", chain).ended
    assert not stack.cancel("jobs", chain)


def test_a_run_with_two_paths_is_dropped_only_when_both_drop_it(stack):
    ways = [{"left": "drop"}, {"right": "drop"}, {"left": "drop", "right": "drop"}]
    chains = [stack.send("fork", item("x", **do)) for do in ways]
    chains.append(stack.send("left", item("x", left="drop")))
    assert [state(stack, chain) for chain in chains] == ["done", "done", "dropped", "dropped"]
    assert stack.dead_letters() == []


def test_the_first_result_wins_and_another_is_unmatched(stack):
    chain = stack.send("jobs", "first")
    stack.wait()
    stack.send("jobs", "second", chain=chain)
    stack.wait()
    [letter] = stack.dead_letters()
    assert (letter.where, letter.payload) == ("jobs.unmatched", "second")
    assert stack.get_run("jobs", chain).result == "first"


def test_a_message_with_a_reused_id_does_not_fail_the_run_of_the_first(stack):
    chain = stack.send("long", 2, id="same")
    stack.wait()
    stack.send("long", 3, id="same")
    assert state(stack, chain) == "running"
    assert [letter.error.split(":")[0] for letter in stack.dead_letters()] == ["ReusedId"]
