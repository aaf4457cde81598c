"""A keeper looks after a component's queues when none of its other functions does."""

from contextlib import contextmanager
from unittest.mock import patch

import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.aws.bucket import Bucket
from fanfold.contract.errors import Refused
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Message
from fanfold.contract.storage import RELAY_KEY
from fanfold.keeper import letters
from fanfold.reducer.closing import Closer
from fanfold.reducer.heads import HAS_EXPIRED
from fanfold.visits.returning import Returning
from fanfold_tools.memory.account import Account
from fanfold_tools.memory.stack import memory_stack
from fanfold_tools.operations.dead_letter_queues import DeadLetterQueues, Selection
from fanfold_tools.operations.joins import open_joins
from fanfold_tools.operations.pause import pause, unpause
from features.runs_support import at, callback, item, job, leftovers, state, tokens

SEEDS = [None, 1, 2]
LARGE = "x" * 250_000


@pytest.fixture(autouse=True)
def dead_letters_expire(monkeypatch):
    monkeypatch.setattr(Account, "keeps_dead_letters", False)


def program():
    jobs, outbox = ff.Runs("jobs"), aws.sqs.Queue("outbox")
    # Every run waits here before it ends, so that "running" can be seen after a redrive.
    gate = ff.Delay("gate", "1d", to=jobs)
    ff.BufferedWorker("queue", at("queue"), to=gate, triggers=ff.Schedule("rate(999 days)"))
    ff.BufferedWorker("fifo", at("fifo"), fifo=True, to=gate)
    ff.BufferedWorker("rated", job("echo"), rate="10/s", to=gate)
    ff.ComposablePipeline("steps", {"a": at("a"), "b": at("b")}, to=gate)
    ff.LoopingStateMachine("loop", job("echo"), wait="1h", to=gate)
    callback("ask", outbox, deadline="2d", to=gate)
    for name, strategy in {"strict": ff.All(), "tolerant": ff.All(1)}.items():
        join = ff.Reducer(f"{name}-join", strategy, to=gate)
        inner = ff.Reducer(f"{name}-inner-join", ff.All(), to=join)
        ff.SprayFanout(name, to=ff.SprayFanout(f"{name}-inner", worker=job("echo"), to=inner))
    side = ff.Reducer("side", ff.All(), job("count"), to=aws.sqs.Queue("counts"))
    joins = [ff.Reducer("main", ff.All(), to=gate), side]
    ff.SprayFanout("forked", worker=at("worker"), to=joins)


def without_runs():
    out = aws.sqs.Queue("out")
    ff.BufferedWorker("queue", at("queue"), to=out)
    ff.BufferedWorker("ageing", job("echo"), max_age="10d", to=out)
    ff.Reducer("window", ff.Window("1h"), job("count"), to=out)
    source = ff.SprayFanout("source", worker=job("nothing"))
    ff.BufferedWorker("listener", job("echo"), triggers=ff.Topic(source.topic), to=out)


@contextmanager
def stopped(stack, place):
    """The function cannot run at all, so it is SQS that moves its messages to the DLQ."""
    component, key = place.split(".")
    name, functions = stack.manifest(component).functions[key].name, stack.client("lambda")
    functions.put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=0)
    yield
    functions.delete_function_concurrency(FunctionName=name)


def after_a_sweep(stack, chain):
    """Under faults, one sweep may crash."""
    stack.wait()
    stack.advance("30m" if stack.account.faults.rates else "15m")
    return state(stack, chain)


def end_of(stack, chain):
    stack.advance("3d")
    assert state(stack, chain) == "done"
    assert not leftovers(stack)
    return stack.get_run("jobs", chain).result


@pytest.mark.parametrize("faults", SEEDS)
@pytest.mark.parametrize(
    ("name", "payload", "places"),
    [
        ("queue", 1, ["queue.worker"]),
        ("fifo", 1, ["fifo.worker"]),
        ("ask", item("x"), ["ask.start"]),
        ("steps", 1, ["steps.b", "steps.fanfold-relay"]),
        ("strict", [[1, 2]], ["strict-inner.worker"]),
        ("strict", [[1, 2]], ["strict-inner.load", "strict-inner.fanfold-relay"]),
    ],
)
def test_a_letter_of_aws_fails_its_run_until_the_redrive(name, payload, places, faults):
    with memory_stack(program, faults=faults) as stack:
        with stopped(stack, places[0]), stopped(stack, places[-1]):
            chain = stack.send(name, payload)
            assert after_a_sweep(stack, chain) == "failed"
            # With the relay stopped, a crash of an earlier function is not retried either.
            assert (name if faults else places[0]) in stack.get_run("jobs", chain).error
            assert all(each.messages[0].cause for each in stack.dead_letters())
        stack.redrive()
        assert state(stack, chain) == "running"
        for token in tokens(stack).values():
            stack.resume("ask", token, "answer")
        end_of(stack, chain)


def test_a_triggers_message_that_no_function_could_record_has_a_failed_run():
    with memory_stack(program) as stack:
        objects = Bucket(stack.cloud, stack.manifest("steps").bucket)
        described = objects.get(RELAY_KEY)
        objects.delete(RELAY_KEY)
        with stopped(stack, "steps.a"):
            stack.sender.post(stack.manifest("steps").entry, Message("due", "due", Payload(1)))
            assert after_a_sweep(stack, "due") == "failed"
        objects.put(RELAY_KEY, described)
        stack.redrive()
        assert state(stack, "due") == "running"
        assert end_of(stack, "due") == 1


@pytest.mark.parametrize("faults", SEEDS)
def test_a_loop_whose_cursor_sqs_set_aside_fails_its_run_and_resumes(faults):
    with memory_stack(program, faults=faults) as stack:
        chain = stack.send("loop", [1, 2, 3])
        stack.advance("30m", wait=False)
        with (
            stopped(stack, "loop.fanfold-relay"),
            stopped(stack, "loop.worker"),
            stopped(stack, "loop.load"),
        ):
            assert after_a_sweep(stack, chain) == "failed"
        assert "loop.worker: Unreachable" in stack.get_run("jobs", chain).error
        stack.redrive()
        assert state(stack, chain) == "running"
        assert end_of(stack, chain)["data"]["count"] == 3


def with_flows():
    middle = ff.ComposablePipeline("middle", {"a": ff.BufferedWorker("nested", job("echo"))})
    flow = ff.BufferedWorker("first", job("echo"), to=middle)
    ff.ComposablePipeline("caller", {"flow": flow}, to=ff.Delay("gate", "1d", to=ff.Runs("jobs")))


@pytest.mark.parametrize(
    "place", ["first.worker", "nested.worker", "middle.fanfold-returns", "caller.fanfold-returns"]
)
def test_a_letter_of_aws_in_a_flow_fails_the_callers_run_as_soon(place):
    with memory_stack(with_flows) as stack:
        with stopped(stack, place):
            chain = stack.send("caller", 1)
            assert after_a_sweep(stack, chain) == "failed"
            assert place in stack.get_run("jobs", chain).error
        stack.redrive()
        assert state(stack, chain) == "running"
        assert end_of(stack, chain) == 1


def test_a_nested_flows_answer_that_was_never_admitted_fails_the_callers_run(monkeypatch):
    with memory_stack(with_flows) as stack:
        admit = Returning.admit

        def refuse_in_middle(self, message):
            if self.runtime.wiring.component == "middle":
                raise Refused("its result is gone")
            return admit(self, message)

        with monkeypatch.context() as patched:
            patched.setattr(Returning, "admit", refuse_in_middle)
            chain = stack.send("caller", 1)
            assert after_a_sweep(stack, chain) == "failed"
        stack.redrive()
        assert state(stack, chain) == "running"
        assert end_of(stack, chain) == 1


def test_the_function_of_a_runs_itself_may_be_the_one_that_cannot_run():
    with memory_stack(program) as stack:
        with stopped(stack, "jobs.record"):
            chain = stack.send("jobs", 7)
            assert after_a_sweep(stack, chain) == "failed"
        stack.redrive()
        assert end_of(stack, chain) == 7


def test_a_tolerant_all_closes_without_an_item_that_aws_set_aside():
    with memory_stack(program) as stack, stopped(stack, "tolerant-inner.fanfold-relay"):
        with stopped(stack, "tolerant-inner.load"):
            chain = stack.send("tolerant", [[1]])
            assert after_a_sweep(stack, chain) == "running"
        stack.advance("2d")
        assert state(stack, chain) == "done"


def test_rows_that_the_stream_gave_up_on_are_read_again():
    with memory_stack(program) as stack:
        with stopped(stack, "main.join"):
            chain = stack.send("forked", [1, 2])
            stack.wait()
            assert [each.error[:13] for each in stack.dead_letters()] == ["StreamFailure"]
        assert end_of(stack, chain)["data"]["count"] == 2


def test_a_letter_that_sqs_moved_gets_its_own_14_days():
    with memory_stack(without_runs) as stack:
        pause(stack, "queue")
        stack.send("queue", 1)
        stack.advance("3d")
        with stopped(stack, "queue.worker"):
            unpause(stack, "queue")
            stack.advance("13d")
        assert stack.redrive() == 1


@pytest.mark.parametrize("faults", SEEDS)
def test_a_cancelled_runs_letters_go_and_a_side_join_hears_of_them(faults):
    with memory_stack(program, faults=faults) as stack:
        cancelled = stack.send("forked", [item("a"), item("b", worker="fail")])
        other = stack.send("queue", item("c", queue="fail"))
        assert after_a_sweep(stack, cancelled) == "failed"
        stack.cancel("jobs", cancelled)
        stack.advance("31m")
        assert {each.chain for each in stack.dead_letters()} == {other}
        assert set(stack.received("counts")) == {1}


@contextmanager
def cancelled_while_its_join_refuses(why):
    def joined():
        join = ff.Reducer("join", ff.All(), to=ff.Runs("jobs"))
        ff.SprayFanout("it", worker=at("worker"), to=join)

    with memory_stack(joined) as stack:
        chain = stack.send("it", [item("a"), item("b", worker="fail")])
        stack.wait()
        with patch.object(Closer, "finish", side_effect=Refused(why)):
            stack.cancel("jobs", chain)
            stack.advance("3h")
            stack.letters_meanwhile = [each.function for each in stack.dead_letters()]
        yield stack


def test_a_cancelled_runs_group_is_closed_although_its_join_had_given_up():
    with cancelled_while_its_join_refuses("7 deliveries did not finish") as stack:
        assert "join" in stack.letters_meanwhile
        stack.advance("3h")
        assert not (stack.dead_letters() or list(open_joins(stack)))


def test_a_cancelled_run_loses_the_letter_of_a_group_that_has_expired():
    with cancelled_while_its_join_refuses(HAS_EXPIRED) as stack:
        assert stack.letters_meanwhile == []


def test_a_cancelled_run_loses_the_letter_of_a_second_message_whose_function_never_ran():
    with memory_stack(program) as stack:
        chain = stack.send("queue", 1, id="order")
        stack.wait()
        with stopped(stack, "queue.worker"):
            stack.send("queue", 2, chain=chain)
            assert after_a_sweep(stack, chain) == "failed"
        stack.cancel("jobs", chain)
        stack.advance("31m")
        assert not stack.dead_letters()
        assert stack.handled("queue.worker") == [1]

        stack.send("queue", 3, chain=chain)
        stack.advance("31m")
        assert [each.payload for each in stack.dead_letters()] == [3]


@pytest.mark.parametrize("identity", [{}, {"id": "order"}])
def test_a_letter_that_no_function_wrote_does_not_start_its_expired_run_again(identity):
    def briefly_kept():
        ff.BufferedWorker("queue", job("echo"), to=ff.Runs("jobs", keep="1h"))

    with memory_stack(briefly_kept) as stack:
        with stopped(stack, "queue.worker"):
            chain = stack.send("queue", 1, **identity)
            assert after_a_sweep(stack, chain) == "failed"
        stack.send("queue", 2, chain=chain)  # ends the run, as a duplicate that got through would
        assert state(stack, chain) == "done"
        stack.advance("3d")

        stack.redrive()
        stack.wait()

        with pytest.raises(LookupError):
            stack.get_run("jobs", chain)
        assert [(each.function, each.payload) for each in stack.dead_letters()] == [
            ("unmatched", 1)
        ]


def test_a_letter_that_only_reused_a_cancelled_runs_id_stays():
    with memory_stack(program) as stack:
        chain = stack.send("queue", 1, id="order")
        stack.wait()
        stack.send("queue", 2, id="order")
        stack.wait()
        stack.cancel("jobs", chain)
        stack.advance("1h")
        assert [each.payload for each in stack.dead_letters()] == [2]


def test_a_sweep_reads_only_so_much_of_a_long_queue_and_leaves_it_visible(monkeypatch):
    monkeypatch.setattr(letters, "MOST_PASSED_OVER", 20)
    with memory_stack(program) as stack:
        chains = [stack.send("queue", item(n, queue="fail")) for n in range(50)]
        stack.wait()
        stack.cancel("jobs", chains[-1])
        before = stack.calls()
        stack.advance("15m")
        assert (stack.calls() - before)["sqs:ReceiveMessage"] == 2
        dlq = stack.account.sqs.queue(stack.manifest("queue").dead_letter_queues["worker"].url)
        assert dlq.counts() == [50, 0, 0]
        stack.advance("1h")
        assert dlq.counts() == [49, 0, 0]


@pytest.mark.parametrize("faults", SEEDS[:2])
@pytest.mark.parametrize(
    ("name", "payload", "paused"),
    [
        ("queue", LARGE, "queue"),
        ("rated", 1, "rated"),
        ("steps", LARGE, "steps"),
        ("queue", LARGE, "gate"),
        ("queue", LARGE, "jobs"),
        ("strict", [[LARGE, 2]], "strict-inner"),
        ("strict", [[LARGE, 2]], "strict-inner-join"),
    ],
    ids=lambda value: value if isinstance(value, str) and value != LARGE else "",
)
def test_a_pause_of_60_days_loses_nothing(name, payload, paused, faults):
    with memory_stack(program, faults=faults) as stack:
        pause(stack, paused)
        chain = stack.send(name, payload)
        stack.advance("60d")
        unpause(stack, paused)
        stack.advance("3d")
        assert state(stack, chain) == "done"
        # An outer `All` has passed its deadline meanwhile, and says so.
        assert {each.error.partition(":")[0] for each in stack.dead_letters()} <= {
            "DeadlineExceeded"
        }
        result = stack.get_run("jobs", chain).result
        assert result["data"]["count"] == 1 if name == "strict" else result == payload


def test_a_loop_paused_in_mid_list_goes_on_from_there():
    with memory_stack(program) as stack:
        chain = stack.send("loop", [1, 2, 3])
        stack.advance("30m", wait=False)
        pause(stack, "loop")
        stack.advance("60d")
        assert stack.handled("loop.worker") == [1]
        unpause(stack, "loop")
        end_of(stack, chain)
        assert stack.handled("loop.worker") == [1, 2, 3]


def test_an_answer_outlasts_a_pause_of_its_callback():
    with memory_stack(program) as stack:
        chain = stack.send("ask", item("x"))
        token = tokens(stack)["x"]
        pause(stack, "ask")
        stack.resume("ask", token, LARGE)
        stack.advance("60d")
        unpause(stack, "ask")
        assert end_of(stack, chain)["result"] == LARGE


def test_packs_outlast_a_pause():
    def packed():
        ff.SprayFanout("numbers", job("numbers"), job("echo"))

    with memory_stack(packed) as stack:
        packs = stack.manifest("numbers").queues["worker-packs"]
        [mapping] = [
            m for m in stack.client("lambda").get_paginator("list_event_source_mappings")
            .paginate(EventSourceArn=stack.account.sqs.queue(packs.url).arn)
            for m in m["EventSourceMappings"]
        ]  # fmt: skip
        stack.client("lambda").update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
        stack.send("numbers", 200)
        stack.wait()
        pause(stack, "numbers")
        stack.advance("60d")
        assert len(stack.account.sqs.queue(packs.url).messages) == 50
        unpause(stack, "numbers")
        stack.wait()
        assert sorted(stack.handled("numbers.worker")) == list(range(200))


@pytest.mark.parametrize(
    ("name", "payload", "paused", "results"),
    [("window", LARGE, "window", [1]), ("source", [LARGE], "listener", [LARGE])],
    ids=["an open group", "a large item in another component's bucket"],
)
def test_a_pause_keeps_what_its_messages_refer_to(name, payload, paused, results):
    with memory_stack(without_runs) as stack:
        pause(stack, paused)
        stack.send(name, payload)
        stack.advance("60d")
        unpause(stack, paused)
        stack.advance("1d")
        assert stack.received("out") == results


def test_a_group_that_closes_in_a_long_pause_leaves_no_letter_when_its_timer_comes():
    def pairs():
        reducer = ff.Reducer(
            "pairs", ff.Count(2), job("count"), "key", "1h", to=aws.sqs.Queue("out")
        )
        ff.BufferedWorker("feed", job("echo"), to=reducer)

    with memory_stack(pairs) as stack:
        pause(stack, "pairs")
        for _ in range(2):
            stack.send("feed", {"key": "a"})
            stack.advance("1m")
        stack.advance("30d")
        unpause(stack, "pairs")
        stack.wait()
        assert stack.received("out") == [2]
        assert not stack.dead_letters()


def test_a_message_that_is_posted_again_keeps_its_age_id_and_chain():
    with memory_stack(without_runs) as stack:
        pause(stack, "ageing")
        stack.send("ageing", 1, chain="the chain", id="the id")
        stack.advance("20d")
        unpause(stack, "ageing")
        stack.wait()
        [letter] = stack.dead_letters()
        assert (letter.chain, letter.id) == ("the chain", "the id")
        assert "older than max_age" in letter.error


@pytest.mark.parametrize("faults", SEEDS)
def test_a_paused_fifo_queue_keeps_its_order_for_13_days(faults):
    with memory_stack(program, faults=faults) as stack:
        pause(stack, "fifo")
        for number in range(25):
            stack.send("fifo", number)
        stack.advance("310h")
        unpause(stack, "fifo")
        stack.wait()
        assert list(dict.fromkeys(stack.handled("fifo.worker"))) == list(range(25))
        assert not stack.dead_letters()


def test_a_paused_fifo_queues_old_messages_become_letters_that_outlast_the_pause():
    with memory_stack(program) as stack:
        pause(stack, "fifo")
        chains = [stack.send("fifo", [number, LARGE * (number == 0)]) for number in range(25)]
        stack.advance("60d")
        assert "PausedTooLong" in stack.get_run("jobs", chains[0]).error
        unpause(stack, "fifo")
        assert stack.redrive() == 25
        stack.advance("2d")
        assert {state(stack, chain) for chain in chains} == {"done"}
        assert [number for number, _ in stack.handled("fifo.worker")] == list(range(25))


@pytest.mark.parametrize(("has_runs", "faults"), [(False, None), (False, 1), (True, None)])
def test_a_fifo_worker_that_cannot_run_for_over_14_days_loses_nothing(has_runs, faults):
    def fifo():
        ff.BufferedWorker("fifo", at("fifo"), fifo=True, to=ff.Runs("jobs") if has_runs else None)

    with memory_stack(fifo, faults=faults) as stack:
        with stopped(stack, "fifo.worker"):
            for number in range(150):
                stack.send("fifo", number)
            stack.advance("15d", wait=False)
        errors = {each.error.partition(":")[0] for each in stack.dead_letters()}
        assert errors == {"NotDelivered", "WaitedTooLong"}
        stack.redrive()
        stack.wait()
        assert set(stack.handled("fifo.worker")) == set(range(150))


def test_a_sweep_that_runs_out_of_time_goes_on_at_once(monkeypatch):
    monkeypatch.setattr("fanfold.keeper.reading.SPARE_SECONDS", 899.995)
    with memory_stack(program) as stack:
        with stopped(stack, "queue.worker"):
            chains = [stack.send("queue", number) for number in range(50)]
            stack.wait()
        stack.advance("15m")
        assert {state(stack, chain) for chain in chains} == {"failed"}


def test_the_memory_stack_leaves_out_sweeps_that_could_find_nothing():
    with memory_stack(without_runs) as stack:
        stack.send("queue", item("x", queue="fail"))
        stack.wait()
        before = stack.calls()
        stack.advance("3650d")
        assert stack.calls() == before


def test_a_sweep_is_no_trigger():
    def switched_off():
        jobs = ff.Runs("jobs", triggers_enabled=False)
        ff.BufferedWorker("plain", job("echo"))
        ff.BufferedWorker("remote", job("echo"), to=ff.Remote(jobs.ref))

    with memory_stack(switched_off) as stack:
        schedules = {each.name: each.inputs for each in stack.deployment.of_type("Schedule")}
        assert {name: each["scheduleExpression"] for name, each in schedules.items()} == {
            "jobs--fanfold-keeper": "rate(15 minutes)",
            "plain--fanfold-keeper": "rate(360 minutes)",
            "remote--fanfold-keeper": "rate(15 minutes)",
        }
        assert not any("state" in each for each in schedules.values())
        assert stack.fire_schedules() == 0
        assert not any(each.triggers for each in stack.manifests.values())


def test_an_all_hears_that_a_failure_record_which_the_relay_gave_up_on_was_dropped():
    with memory_stack(program) as stack:
        bucket, s3 = stack.manifest("strict-inner").bucket, stack.client("s3")
        described = s3.get_object(Bucket=bucket, Key=RELAY_KEY)["Body"].read()
        s3.delete_object(Bucket=bucket, Key=RELAY_KEY)
        with stopped(stack, "strict-inner.load"):
            chain = stack.send("strict", [[1]])
            assert state(stack, chain) == "failed"
        s3.put_object(Bucket=bucket, Key=RELAY_KEY, Body=described)
        DeadLetterQueues(stack, Selection()).take(lambda each: each.report_dropped(stack.sender))
        stack.advance("30h")
        assert state(stack, chain) == "done"
