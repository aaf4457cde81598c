"""`items_in_flight`, on the memory stack's clock. runtime/test_flight.py has the real process."""

import asyncio
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from deploy_check.reading import one, wiring
from fanfold_tools import memory_stack
from fanfold_tools.mock_engine.mocks import mock_program
from features.places import AWAITING, HANDLER, NAME, PLACES, deployed, excess, now, spend, trial

FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:other"


@cache
def worker(**settings):
    settings = {"items_in_flight": 4, "retries": 1, "backoff": 0, "batch_window": 1, **settings}

    def program():
        is_fifo = settings.get("fifo", False)
        ff.BufferedWorker(NAME, AWAITING, to=aws.sqs.Queue("out", fifo_queue=is_fifo), **settings)

    return program


def run(handler, payloads, **settings):
    """The results, and the error of each dead letter by its payload."""
    with deployed(worker(**settings), handler) as stack:
        for payload in payloads:
            stack.send(NAME, payload)
        stack.wait()
        return stack.received("out"), {
            str(each.payload): each.error for each in stack.dead_letters()
        }


def test_the_next_item_begins_as_soon_as_one_ends():
    began = []

    async def handler(seconds):
        began.append(now())
        await asyncio.sleep(seconds)

    results, _ = run(handler, [20, 2, 2, 2, 3, 3, 3, 1])
    assert [round(each - began[0], 2) for each in began] == [0, 0, 0, 0, 2, 2, 2, 5]
    assert results == [2, 2, 2, 3, 3, 3, 1, 20]


@pytest.mark.parametrize("length", [30, 600], ids=["single", "packed"])
def test_a_fan_out_fills_the_flight_and_each_item_keeps_its_place(length):
    under_way, most = Counter(), 0  # each sandbox has its own loop

    async def handler(number):
        nonlocal most
        under_way[loop := asyncio.get_running_loop()] += 1
        most = max(most, under_way[loop])
        await asyncio.sleep(number % 3 / 10)
        under_way[loop] -= 1
        return [number, fanfold.current().index]

    def program():
        join = ff.Reducer("join", ff.All(), to=aws.sqs.Queue("out"))
        ff.SprayFanout(NAME, worker=AWAITING, items_in_flight=25, to=join)

    with deployed(program, handler) as stack:
        stack.send(NAME, list(range(length)))
        stack.wait()
        [event] = stack.received("out")
    assert event["data"]["members"] == [[number, number] for number in range(length)]
    assert most == 25


def test_each_item_has_its_own_outcome_and_attempts():
    calls = []

    async def handler(what):
        calls.append((what, fanfold.current().attempt))
        await asyncio.sleep(100 if what == "slow" else 1)
        if error := {"bad": KeyError, "final": fanfold.Fail, "drop": fanfold.Drop}.get(what):
            raise error(what)
        return {1} if what == "set" else what

    names = ["slow", "bad", "final", "drop", "set", "good"]
    results, errors = run(handler, names)
    assert results == ["good"]
    assert errors.keys() == {"slow", "bad", "final", "set"}
    assert errors["slow"] == "TimeoutError: the handler timed out after 30 seconds"
    assert sorted(calls) == sorted([(name, 1) for name in names] + [("slow", 2), ("bad", 2)])


def test_an_error_that_a_neighbours_block_caused_uses_no_attempt():
    async def handler(what):
        async with asyncio.timeout(2):
            await asyncio.sleep(0.1 if what == "blocks" else 1)
        spend(5 if what == "blocks" else 0)
        return [what, fanfold.current().attempt]

    results, errors = run(handler, ["a", "blocks", "b"], retries=0, never_retry=("TimeoutError",))
    assert (sorted(results), errors) == ([["a", 1], ["b", 1], ["blocks", 1]], {})


def test_fifo_groups_overlap_and_each_stays_in_order():
    spans = []

    async def handler(message):
        began = now()
        await asyncio.sleep(1)
        if message == ["a", 0] and fanfold.current().attempt == 1:
            raise KeyError
        spans.append((*message, began))

    sent = [[group, number] for group in "ab" for number in range(3)]
    results, _ = run(handler, sent, fifo=True, group_by="[0]", batch_window=None)
    assert sorted(results, key=lambda each: each[0]) == sent
    assert [round(began - spans[0][2]) for *_, began in sorted(spans)] == [1, 2, 3, 0, 1, 2]


def test_a_rate_is_kept_and_slow_calls_still_reach_it():
    began = []

    async def handler(number):
        began.append(now())
        await asyncio.sleep(3)

    results, _ = run(handler, range(40), rate="5/s", items_in_flight=20)
    assert sorted(results) == list(range(40))
    assert excess(began, 5) <= 5
    assert max(began) - min(began) < 9


def test_a_call_ends_in_time_while_a_slow_table_spoils_every_slot_of_the_next(monkeypatch):
    began = []

    async def handler(payload):
        began.append(now())
        await asyncio.sleep(2)

    with deployed(worker(rate="3/s", retries=0), handler) as stack:
        world, call = stack.account.world, stack.account.call

        def slow_for_a_minute(caller, service, operation, request):
            if service == "dynamodb" and began and world.now < began[0] + 60:
                world.sleep(1)
            return call(caller, service, operation, request)

        monkeypatch.setattr(stack.account, "call", slow_for_a_minute)
        for payload in (1, 2):
            stack.send(NAME, payload)
        stack.wait()

        first, second = began
        assert second - first > 30  # the handler's timeout
        assert (stack.received("out"), stack.dead_letters()) == ([1, 2], [])


def test_throttled_stops_a_call_that_was_already_waiting_for_its_slot():
    began = []

    async def handler(number):
        began.append(now())
        await asyncio.sleep(1)
        if len(began) == 1:
            raise fanfold.Throttled(after=60)
        return fanfold.current().attempt

    assert run(handler, range(3), rate="6/m") == ([1, 1, 1], {})
    assert began[1] - began[0] >= 61


def test_no_call_begins_without_time_to_end():
    async def handler(number):
        await asyncio.sleep(590)
        return fanfold.current().attempt

    assert run(handler, range(10), timeout="10m") == ([1] * 10, {})


def test_a_cancelled_run_starts_no_more_calls():
    calls = []

    async def handler(number):
        calls.append(number)
        await asyncio.sleep(20)

    def program():
        join = ff.Reducer("join", ff.All(), to=ff.Runs("jobs"))
        ff.SprayFanout(NAME, worker=AWAITING, items_in_flight=4, batch_window=1, to=join)

    with deployed(program, handler) as stack:
        chain = stack.send(NAME, list(range(10)))
        stack.advance(10, wait=False)
        stack.cancel("jobs", chain)
        stack.wait()
        assert (len(calls), stack.dead_letters()) == (4, [])


def test_current_follows_a_call_into_its_tasks_and_threads():
    def chain():
        return fanfold.current().chain

    async def handler(number):
        async def in_a_task():
            await asyncio.sleep(0)
            return chain()

        own, loop = chain(), asyncio.get_running_loop()
        found = await asyncio.gather(
            in_a_task(), asyncio.to_thread(chain), loop.run_in_executor(None, chain)
        )
        return [own, *found]

    results, _ = run(handler, range(4))
    assert [len(set(each)) for each in results] == [1] * 4
    assert len({each[0] for each in results}) == 4


def test_a_thread_that_belongs_to_no_call_is_told_so():
    async def handler(number):
        with ThreadPoolExecutor() as pool:
            return pool.submit(fanfold.current).result().chain

    _, errors = run(handler, [1])
    assert "Start it with asyncio.to_thread" in errors["1"]


def test_any_async_handler_sleeps_and_times_out_on_the_stacks_clock():
    async def handler(seconds):
        began = now()
        await asyncio.sleep(seconds)
        return round(now() - began)

    with trial("step", handler, timeout="10m") as it:
        assert it.send(500, 700).results == [500]
        assert it.errors == ["TimeoutError: the handler timed out after 600 seconds"]


@pytest.mark.parametrize("source", ["socket", "executor", "thread"])
def test_the_clock_does_not_skip_past_a_real_answer(source):
    async def handler(_):
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(20):
            if source == "executor":
                return await asyncio.to_thread(time.sleep, 0.02) or "answer"
            if source == "thread":
                answer = loop.create_future()
                threading.Timer(
                    0.02, loop.call_soon_threadsafe, [answer.set_result, "answer"]
                ).start()
                return await answer
            asked.set()
            return (await loop.sock_recv(ours, 10)).decode()

    def serve():
        asked.wait()
        time.sleep(0.02)
        theirs.send(b"answer")

    asked, (ours, theirs) = threading.Event(), socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        server = threading.Thread(target=serve)
        server.start()
        try:
            assert run(handler, [1], retries=0) == (["answer"], {})
        finally:
            asked.set()
            server.join()


@pytest.mark.parametrize("items_in_flight", [1, 4])
def test_what_a_module_binds_to_its_event_loop_works_in_every_sandbox(tmp_path, items_in_flight):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "gated.py").write_text(
        "import asyncio\n"
        "gate = asyncio.Lock()\n"
        "async def once():\n"
        "    async with gate:\n"
        "        await asyncio.sleep(1)\n"
        "async def twice(number):\n"
        "    await asyncio.gather(once(), once())\n"
    )

    def program():
        settings = {"items_in_flight": items_in_flight, "retries": 0}
        ff.SprayFanout(
            NAME, worker=f"{tmp_path}/app/gated.twice", to=aws.sqs.Queue("out"), **settings
        )

    with memory_stack(program) as stack:
        stack.send(NAME, list(range(30)))
        stack.wait()
        assert sorted(stack.received("out")) == list(range(30))


@pytest.mark.parametrize("place", sorted(PLACES.keys() - {"worker", "fifo", "fan-out"}))
def test_the_preview_refuses_it_anywhere_but_behind_a_queue(place):
    with pytest.raises(ValueError, match="items_in_flight is 2, but only the worker of a Buff"):
        mock_program(lambda: PLACES[place].build(ff.Handler(AWAITING, items_in_flight=2)))


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: HANDLER, "handler is not an `async def`"),
        (lambda: ff.Batch(AWAITING), "an ff.Batch gets all of its items in one call"),
        (lambda: FUNCTION, "a Lambda function is invoked for one item"),
        (lambda: ff.Handler(AWAITING, timeout="15m"), "with a timeout over 14 minutes"),
    ],
)
def test_the_preview_refuses_it_for_a_worker_that_cannot_overlap(make, why):
    with pytest.raises(ValueError, match=f"it.worker: items_in_flight is 2, but {why}"):
        mock_program(lambda: ff.BufferedWorker(NAME, make(), items_in_flight=2))


def test_stack_config_gives_it_to_the_workers_that_can_use_it():
    def program():
        ff.SprayFanout("waits", HANDLER, AWAITING, on_error=HANDLER)
        ff.BufferedWorker("plain", HANDLER)
        ff.BufferedWorker("ordered", AWAITING, fifo=True)
        ff.BufferedWorker("sized", AWAITING, batch_size=200)

    config = {
        "fanfold:defaults": {"items_in_flight": 30},
        "fanfold:overrides": {"waits": {"items_in_flight": 40}},
        "fanfold:advanced": {"build_for": "none"},
    }
    stack = mock_program(program, config)

    def taken(name):
        function = wiring(one(stack, "lambda:Function", f"{name}--worker"))
        mapping = one(stack, "lambda:EventSourceMapping", f"{name}--worker--queue")
        return function.get("items_in_flight", 1), mapping.inputs["batchSize"]

    expected = {"waits": (40, 40), "plain": (1, 10), "ordered": (30, 10), "sized": (30, 200)}
    assert {name: taken(name) for name in expected} == expected
