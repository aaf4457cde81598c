"""What needs real processes: handlers that hang, crash, cannot be imported, or run side by side."""

import json
from collections import Counter

import pulumi
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from support import APP, Props, letters, members, sink, take, work

HAND_OVER_EVENTS = 100
HANDLERS = {"obey": work("obey"), "broken": f"{APP}/broken.handle"}
# How to make it, the function that has the handler, and whether it takes a list.
COMPONENTS = {
    "fanout": (lambda name, handler: ff.SprayFanout(name, worker=handler), "worker", True),
    "loop": (ff.LoopingStateMachine, "worker", True),
    "buffered": (ff.BufferedWorker, "worker", False),
    "parallel": (lambda name, handler: ff.Parallel(name, {"branch": handler}), "branch", False),
}


def program():
    props, out = Props(), sink("out")
    for kind, (make, _, _) in COMPONENTS.items():
        for name, path in HANDLERS.items():
            make(f"{kind}-{name}", ff.Handler(path, timeout=2))
    ff.LoopingStateMachine("no-list", work("same"), load=work("double"))
    ff.SprayFanout("slow-load", load=ff.Handler(work("slow"), timeout=1))
    ff.LoopingStateMachine("bottles", work("drink"), until={"Complete": True}, to=out)
    ff.BufferedWorker("three", work("slow"), concurrency=3, batch_size=2, to=out)
    ff.BufferedWorker("one", work("slow"), fifo=True, group_by="n", concurrency=1, to=out)

    hasty = props.handler("obey", timeout=3)
    ff.LoopingStateMachine("steps", hasty, items_per_step=4, retries=0)
    tolerant = ff.Reducer("tolerant", ff.All(tolerate=1), to=out)
    ff.SprayFanout("direct", worker=hasty, buffer=False, retries=0, to=tolerant)
    pulumi.export("batch", ff.BufferedWorker("batch", hasty, to=out).queue.url)


@pytest.fixture(scope="module")
def stack():
    config = {
        "fanfold:defaults": {"retries": 1},
        "fanfold:advanced": {"loop_hand_over_events": HAND_OVER_EVENTS},
    }
    with local_stack(program, config=config) as stack:
        yield stack


@pytest.mark.parametrize(
    ("handler", "payload", "cause"),
    [
        ("obey", {"do": "return a set"}, "JSON cannot hold the payload: it contains a value of"),
        ("obey", {"do": "hang"}, "timed out"),
        ("obey", {"do": "crash"}, "status 3"),
        ("broken", "text", "No module named 'a_module_that_is_not_there'"),
    ],
)
def test_in_every_component_a_handlers_fault_gives_one_letter(stack, handler, payload, cause):
    chains = {
        kind: stack.send(f"{kind}-{handler}", [payload] if takes_a_list else payload)
        for kind, (_, _, takes_a_list) in COMPONENTS.items()
    }
    for kind, (_, function, _) in COMPONENTS.items():
        [letter] = letters(stack, f"{kind}-{handler}", chain=chains[kind])
        assert (letter.function, letter.payload) == (function, payload)
        assert cause in letter.error


def test_a_loops_load_that_returns_no_list_gives_one_letter(stack):
    stack.send("no-list", "ab")
    [letter] = letters(stack, "no-list")
    assert (letter.function, letter.payload) == ("load", "ab")
    assert "must be a list or a generator of items, but it is a str" in letter.error


def test_a_loop_hands_over_before_its_history_grows_long(stack):
    stack.send("bottles", {"bottles": 30})
    assert take(stack, "out") == [{"bottles": 0, "Complete": True, "sung": 30}]

    sfn = stack.client("stepfunctions")
    runs = sfn.list_executions(stateMachineArn=stack.manifest("bottles").loop.machine)["executions"]
    assert len(runs) >= 3
    for run in runs:
        history = sfn.get_execution_history(executionArn=run["executionArn"], maxResults=1000)
        assert len(history["events"]) < HAND_OVER_EVENTS + 25


def test_a_load_has_only_its_own_timeout(stack):
    stack.send("slow-load", {"seconds": 20})
    [letter] = letters(stack, "slow-load")
    assert (letter.function, letter.payload) == ("load", {"seconds": 20})
    assert "timed out after 1 seconds" in letter.error


def test_a_hanging_item_is_named_though_it_shares_a_step(stack):
    stack.send("steps", ["a", "b", {"do": "hang"}, "d"])
    [letter] = letters(stack, "steps")
    assert (letter.index, letter.payload) == (2, {"do": "hang"})
    assert "timed out" in letter.error


def test_a_tolerant_all_closes_when_an_item_times_out_and_names_it(stack):
    stack.send("direct", ["a", {"do": "hang"}, "c"])
    [event] = take(stack, "out")
    [failed] = event["data"]["failed"]
    assert (members(event), failed["index"]) == (["a", "c"], 1)
    assert "timed out" in failed["error"]


@pytest.mark.parametrize(("name", "limit", "seconds"), [("three", 3, 0.1), ("one", 1, 0.03)])
def test_concurrency_holds_and_dead_letters_nothing(stack, name, limit, seconds):
    for n in range(100):
        stack.send(name, {"n": n, "seconds": seconds})

    runs = take(stack, "out")
    assert sorted(run["n"] for run in runs) == list(range(100))
    assert max(sum(r["from"] <= run["from"] < r["to"] for r in runs) for run in runs) == limit
    assert stack.dead_letters(name) == []


@pytest.mark.parametrize(
    ("fault", "cause"), [("fail", "KeyError"), ("hang", "timed out"), ("crash", "status 3")]
)
def test_in_a_batch_with_one_bad_item_the_nine_run_once(stack, fault, cause):
    items = [{"note": n} for n in range(10)]
    items[4]["do"] = fault
    entries = [{"Id": str(n), "MessageBody": json.dumps(item)} for n, item in enumerate(items)]
    stack.client("sqs").send_message_batch(QueueUrl=stack.outputs["batch"], Entries=entries)

    assert sorted(item["note"] for item in take(stack, "out")) == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert Counter(n["note"] for n in take(stack, "notes")) == {**dict.fromkeys(range(10), 1), 4: 2}
    [letter] = [x for x in stack.dead_letters("batch") if x.payload == items[4]]
    assert cause in letter.error
