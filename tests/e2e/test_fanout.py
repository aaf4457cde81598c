import json

import pytest
from cloudevents.v1.http import from_http

import pulumi_fanfold as ff
from support import (
    BOTH_STACKS,
    Props,
    eventually,
    letters,
    log_lines,
    members,
    mend,
    sink,
    take,
    work,
)


def program():
    props, out = Props(), sink("out")

    def join(name, strategy=None, **options):
        return ff.Reducer(f"{name}-join", strategy or ff.All(), **{"to": out, **options})

    steps = {"double": work("double"), "increment": props.handler("double_but_137")}
    two_steps = ff.ComposablePipeline("two-steps", steps, to=join("numbers"), concurrency=2)
    ff.SprayFanout("numbers", to=two_steps, concurrency=2)

    inner = join("inner", to=join("outer"), handler=work("listed"))
    ff.SprayFanout("outer", to=ff.SprayFanout("inner", worker=work("obey"), to=inner))

    large = join("large", handler=work("summary"))
    ff.SprayFanout("large", worker=work("same"), to=large, batch_size=100)
    passed_on = ff.ComposablePipeline("passed-on", {"summary": work("summary")}, to=out)
    ff.SprayFanout("generated", work("count_up"), work("same"), to=join("generated", to=passed_on))

    obey = props.handler("obey")
    ff.SprayFanout("tolerant", worker=obey, to=join("tolerant", ff.All(tolerate=1)))
    ff.SprayFanout("direct", worker=obey, buffer=False, to=join("direct", ff.All(tolerate="50%")))
    strict = join("strict", to=join("lenient", ff.All(tolerate=1)), handler=work("listed"))
    ff.SprayFanout("mixed", to=ff.SprayFanout("strict", worker=obey, to=strict))

    branches = {"double": work("double"), "same": work("same"), "increment": work("increment")}
    ff.Parallel("branches", branches, to=join("branches"))

    for choice in ("fail", "partial", "dismiss"):
        ff.SprayFanout(choice, worker=obey, to=join(choice, deadline=2, on_deadline=choice))

    tagged = ff.SprayFanout(
        "tagged", worker=work("whoami"), attributes={"region": "region"}, to=out
    )
    european = ff.Topic(tagged.topic, filter={"region": ["eu"]})
    ff.BufferedWorker("european", work("same"), triggers=[european], to=sink("european"))


@pytest.fixture(scope="module", params=BOTH_STACKS)
def stack(request):
    config = {"fanfold:defaults": {"retries": 0}}
    with request.param(program, config=config) as stack:
        yield stack


def test_500_numbers_join_in_order_once_the_failed_one_is_redriven(stack):
    chain = stack.send("numbers", list(range(500)))

    assert take(stack, "out") == []
    [letter] = stack.dead_letters()
    assert (letter.component, letter.function, letter.payload) == ("two-steps", "increment", 274)
    assert letter.error == "ValueError: 274 is unlucky"

    mend(stack, "137")
    assert stack.redrive("two-steps") == 1
    [event] = take(stack, "out")
    assert members(event) == [n * 2 + 1 for n in range(500)]
    assert event["chainid"] == chain
    assert stack.dead_letters() == []

    stack.send("numbers", list(range(500)))
    [event] = take(stack, "out")
    assert members(event) == [n * 2 + 1 for n in range(500)]


def test_the_reduced_event_is_a_cloudevent(stack):
    chain = stack.send("numbers", [1], chain="é/" * 100)
    [event] = take(stack, "out")

    parsed = from_http({"content-type": "application/cloudevents+json"}, json.dumps(event))
    assert parsed["chainid"] == chain == "é/" * 100
    assert parsed.data["members"] == [3]


def test_an_empty_list_gives_an_event_with_no_members(stack):
    stack.send("numbers", [])
    [event] = take(stack, "out")
    assert (event["data"]["count"], members(event)) == (0, [])


def test_fan_outs_nest_with_an_empty_list_and_a_dropped_item(stack):
    rows = [[f"{row}.{column}" for column in range(4)] for row in range(5)]
    rows[1], rows[3][2] = [], {"do": "drop"}
    stack.send("outer", rows)

    [event] = take(stack, "out")
    assert members(event) == [[item for item in row if isinstance(item, str)] for row in rows]


def test_5000_items_arrive_once_though_one_is_2_mb(stack):
    items = list(range(5000))
    items[1234] = "x" * 2_000_000
    stack.send("large", items)

    assert take(stack, "out") == [{"count": 5000, "misplaced": [[1234, 2_000_000]]}]


def test_a_reduced_event_takes_its_members_to_the_next_component(stack):
    stack.send("generated", {"n": 1200})
    assert take(stack, "out") == [{"count": 1200, "misplaced": []}]


@pytest.mark.parametrize("name", ["tolerant", "direct"])
def test_a_tolerant_all_closes_when_an_item_fails_and_names_it(stack, name):
    chain = stack.send(name, ["a", {"do": "fail until mended", "switch": name}, "c"])

    [event] = take(stack, "out")
    assert members(event) == ["a", "c"]
    [failed] = event["data"]["failed"]
    assert failed["index"] == 1
    assert "KeyError" in failed["error"]

    # Its group has one membership, so the mended item is late.
    mend(stack, name)
    stack.redrive(name)
    assert take(stack, "out") == []
    [letter] = stack.dead_letters(chain=chain)
    assert (letter.function, letter.index) == ("unmatched", 1)


def test_past_its_tolerance_a_group_stays_open_until_a_redrive(stack):
    bad = {"do": "fail until mended", "switch": "both"}
    chain = stack.send("tolerant", [bad, "b", bad])
    assert take(stack, "out") == []

    mend(stack, "both")
    stack.redrive(chain=chain)
    [event] = take(stack, "out")
    assert event["data"]["count"] + len(event["data"]["failed"]) == 3
    assert len(event["data"]["failed"]) <= 1


def test_an_inner_group_that_cannot_close_is_one_failure_of_the_outer(stack):
    stack.send("mixed", [["a"], ["b", {"do": "fail"}]])

    [event] = take(stack, "out")
    assert members(event) == [["a"]]
    assert [failure["index"] for failure in event["data"]["failed"]] == [1]


def test_an_inner_fan_out_that_fails_to_split_is_one_failure_of_the_outer(stack):
    stack.send("mixed", ["not a list", ["a"]])

    [event] = take(stack, "out")
    assert members(event) == [["a"]]
    assert "must be a list" in event["data"]["failed"][0]["error"]


def test_parallel_gives_results_in_the_order_declared(stack):
    stack.send("branches", 10)
    [event] = take(stack, "out")
    assert members(event) == [20, 10, 11]


def test_at_a_partial_deadline_the_group_closes_with_what_is_there(stack):
    stack.send("partial", ["a", {"do": "fail"}, "c"])
    [event] = eventually(lambda: take(stack, "out"), stack.cloud.sleep)
    assert (members(event), event["data"]["missing"]) == (["a", "c"], [1])


def test_at_a_failing_deadline_the_group_stays_open_for_a_redrive(stack):
    item = {"do": "fail until mended", "switch": "deadline"}
    chain = stack.send("fail", ["a", item])
    [letter] = eventually(lambda: letters(stack, "fail-join"), stack.cloud.sleep)
    assert letter.error.startswith("DeadlineExceeded")
    assert take(stack, "out") == []

    mend(stack, "deadline")
    stack.redrive("fail")
    [event] = take(stack, "out")
    assert members(event) == ["a", item]
    stack.redrive("fail-join")
    assert letters(stack, chain=chain) == []


def test_a_dismissed_deadline_is_only_counted(stack):
    stack.send("dismiss", ["a", {"do": "fail"}])
    eventually(
        lambda: any("ExpiredGroups" in x for x in log_lines(stack, "dismiss-join", "join")),
        stack.cloud.sleep,
    )
    assert take(stack, "out") == []
    assert stack.dead_letters("dismiss-join") == []


def test_other_subscribers_filter_on_attributes_and_get_bare_items(stack):
    items = [{"region": "eu", "pad": "x" * 300_000}, {"region": "us"}, {}]
    stack.send("tagged", items)

    assert take(stack, "european") == items[:1]
    results = sorted(take(stack, "out"), key=lambda result: result["index"])
    assert [(r["event"], r["total"], r["attributes"].get("region")) for r in results] == [
        (item, 3, item.get("region")) for item in items
    ]
