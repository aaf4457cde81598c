import pytest

import pulumi_fanfold as ff
from support import BOTH_STACKS, Props, letters, members, mend, sink, take, work

HAND_OVER_EVENTS = 200


def program():
    props, out = Props(), sink("out")
    obey = props.handler("obey")
    ff.LoopingStateMachine("bottles", work("drink"), until={"Complete": True}, to=out)
    ff.LoopingStateMachine("urls", work("next_url"), until={"urls": -1}, wait=1, to=out)
    ff.LoopingStateMachine("endless", work("same"), until={"n": True}, max_steps=3, to=out)
    ff.LoopingStateMachine("forgetful", work("forget"), until={"Complete": True}, to=out)
    ff.LoopingStateMachine("list", obey, on_error=props.handler("report"), retries=1, to=out)
    ff.LoopingStateMachine("steps", obey, items_per_step=4, to=out)
    ff.LoopingStateMachine(
        "long", work("same"), work("count_up"), work("summary"), items_per_step=70, to=out
    )

    join = ff.Reducer("join", ff.All(tolerate=1), to=out)
    ff.SprayFanout("rows", to=ff.LoopingStateMachine("row", obey, finish=work("total"), to=join))
    doubled = ff.SprayFanout("spray", worker=work("double"), to=ff.Reducer("all", ff.All(), to=out))
    ff.LoopingStateMachine("first", work("increment"), to=doubled)


@pytest.fixture(scope="module", params=BOTH_STACKS)
def stack(request):
    config = {
        "fanfold:defaults": {"retries": 0},
        "fanfold:advanced": {"loop_hand_over_events": HAND_OVER_EVENTS},
    }
    with request.param(program, config=config) as stack:
        yield stack


def test_99_bottles_count_down_through_several_short_executions(stack):
    stack.send("bottles", {"bottles": 99})
    assert take(stack, "out") == [{"bottles": 0, "Complete": True, "sung": 99}]

    sfn = stack.client("stepfunctions")
    runs = sfn.list_executions(stateMachineArn=stack.manifest("bottles").loop.machine)["executions"]
    assert len(runs) >= 4
    assert {run["status"] for run in runs} == {"SUCCEEDED"}


def test_a_feed_loop_ends_on_minus_one(stack):
    stack.send("urls", {"urls": ["a", "b"]})
    assert take(stack, "out") == [{"urls": -1, "fetched": ["a", "b"]}]


def test_the_condition_is_tested_before_the_first_turn(stack):
    stack.send("urls", {"urls": -1})
    assert take(stack, "out") == [{"urls": -1}]


def test_a_loop_that_never_meets_its_condition_stops_at_max_steps(stack):
    stack.send("endless", {"n": 1})
    [letter] = letters(stack, "endless")
    assert "max_steps, 3" in letter.error
    assert (letter.index, letter.payload) == (3, {"n": 1})


def test_a_worker_that_leaves_the_field_out_has_failed(stack):
    stack.send("forgetful", {"Complete": False})
    [letter] = letters(stack, "forgetful")
    assert "'Complete'" in letter.error
    assert letter.payload == {"Complete": False}


@pytest.mark.parametrize(("name", "attempts"), [("list", 2), ("steps", 1)])
def test_a_run_that_fails_at_item_7_resumes_there(stack, name, attempts):
    items = [{"note": n} for n in range(1, 11)]
    items[6] |= {"do": "fail until mended", "switch": name}
    stack.send(name, items)

    assert take(stack, "out") == []
    notes = take(stack, "notes")
    assert [n["note"] for n in notes if "note" in n] == [1, 2, 3, 4, 5, 6] + [7] * attempts
    report = {"error": "KeyError", "cause": "'no such thing'", "input": items[6], "step": "worker"}
    assert [n["report"] for n in notes if "report" in n] == ([report] if name == "list" else [])
    [letter] = stack.dead_letters(name)
    assert (letter.function, letter.payload) == ("worker", items[6])

    mend(stack, name)
    stack.redrive(name)
    [event] = take(stack, "out")
    assert members(event) == items
    assert [n["note"] for n in take(stack, "notes")] == [7, 8, 9, 10]


def test_items_and_results_may_be_larger_than_a_state(stack):
    items = ["x" * 400_000, {"do": "drop"}, 3]
    stack.send("list", items)
    [event] = take(stack, "out")
    assert (event["data"]["count"], event["data"]["dropped"]) == (2, 1)
    assert "reference" in event["data"]


def test_a_list_of_several_pages_finishes_in_order(stack):
    stack.send("long", {"n": 2100})
    assert take(stack, "out") == [{"count": 2100, "misplaced": []}]


def test_an_empty_list_finishes_with_no_members(stack):
    stack.send("list", [])
    [event] = take(stack, "out")
    assert members(event) == []


def test_a_loop_is_a_fan_outs_target(stack):
    stack.send("rows", [[1, 2], [], [{"do": "fail"}], [10]])
    [event] = take(stack, "out")
    assert members(event) == [3, 0, 10]
    assert [failure["index"] for failure in event["data"]["failed"]] == [2]


def test_a_fan_out_is_a_loops_target(stack):
    stack.send("first", [1, 2, 3])
    [event] = take(stack, "out")
    assert members(event) == [4, 6, 8]
