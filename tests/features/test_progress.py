"""`run.progress`: how far a run's lists have come, and what it waits for."""

import json
from datetime import datetime, timedelta

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.transport.run_notes import (
    Counter,
    ListNote,
    adding_list,
    changed_fields,
    counting,
    notes_in,
)
from fanfold_tools import local_stack, memory_stack
from features.runs_support import at, item, job
from support import BOTH_STACKS, sink

ECHO = job("echo")


def program():
    jobs = ff.Runs("jobs")
    ocr = ff.Callback("ocr", ECHO, deadline="1h", to=ff.Reducer("merge", ff.All(), job("count")))
    steps = {
        "scan": ff.SprayFanout("pages", to=ocr),
        "review": ff.Callback("review", ECHO, deadline="2d"),
    }
    ff.ComposablePipeline("documents", steps, to=jobs, triggers=[ff.Http("none")])
    ff.LoopingStateMachine("rows", at("rows"), to=ff.Delay("rest", "1d", to=jobs))
    reader = ff.Handler(job("progress_of"), env={"RUNS": jobs.ref}, grants=[ff.read(jobs)])
    ff.BufferedWorker("reader", reader, to=sink("read"))


@pytest.fixture(scope="module", params=BOTH_STACKS)
def stack(request):
    with request.param(program) as deployed:
        yield deployed


def progress(stack, chain):
    stack.wait(timeout=240)
    return stack.get_run("jobs", chain).progress


def listed(component, done, total):
    return {"component": component, "done": done, "total": total}


def waiting(stack, name, chain):
    return json.loads(stack.cli("waiting", name, "--chain", chain, "--json").stdout)["callbacks"]


def answer(stack, name, chain, count=1):
    for each in waiting(stack, name, chain)[:count]:
        stack.resume(name, each["token"], "yes")


def test_a_run_shows_its_pages_and_then_its_approval_to_every_reader(stack):
    chain = stack.request("documents", body=["a", "b", "c"]).json()["chain"]
    assert progress(stack, chain) == [listed("pages", 0, 3)]

    answer(stack, "ocr", chain, 2)
    assert progress(stack, chain) == [listed("pages", 2, 3)]
    assert "pages: 2 of 3 done" in stack.cli("runs", chain).output
    assert "pages: 2 of 3 done" in stack.cli("status", chain).output
    stack.send("reader", chain)
    stack.wait()
    assert stack.received("read")[-1] == [listed("pages", 2, 3)]

    answer(stack, "ocr", chain)
    pages, review = progress(stack, chain)
    [message] = waiting(stack, "review", chain)
    assert (pages, review["component"]) == (listed("pages", 3, 3), "review")
    assert review["until"].replace(microsecond=0) == datetime.fromisoformat(message["deadline"])
    # An open URL gives these fields and no others: no token, table or group.
    over_http = stack.request("documents", "GET", f"/runs/{chain}", caller=None).json()["progress"]
    assert over_http == [pages, {"component": "review", "until": review["until"].isoformat()}]
    shown = json.loads(stack.cli("runs", chain, "--json").stdout)["progress"]
    assert shown == [pages, {"component": "review", "until": message["deadline"]}]

    answer(stack, "review", chain)
    assert progress(stack, chain) == [pages] and stack.get_run("jobs", chain).state == "done"


def test_a_loop_shows_the_item_at_which_it_has_stopped(stack):
    chain = stack.send("rows", [1, 2, 3, item("bad", rows="fail"), 5])
    assert progress(stack, chain) == [listed("rows", 3, 5)]
    stack.send("reader", chain)
    stack.wait()
    assert stack.received("read")[-1] == [listed("rows", 3, 5)]


def test_a_reader_of_runs_can_read_no_payload_in_another_table():
    def with_a_table():
        attributes = [{"name": name, "type": "S"} for name in ("pk", "sk")]
        keys = {"hash_key": "pk", "range_key": "sk", "attributes": attributes}
        for name in ("mine", "join--table"):
            table = aws.dynamodb.Table(name, billing_mode="PAY_PER_REQUEST", **keys)
            pulumi.export(name, table.name)
        reader = ff.Handler(job("get_item"), grants=[ff.read(ff.Runs("jobs"))])
        ff.BufferedWorker("reader", reader, to=sink("read"))

    with local_stack(with_a_table) as stack:
        key = {"pk": {"S": "group#1"}, "sk": {"S": "head"}}
        request = {"TableName": stack.outputs["join--table"], "Key": key}
        for names in ("hint", "entries", "hint, about", None):
            stack.send("reader", request | ({"ProjectionExpression": names} if names else {}))
            stack.wait(timeout=240)
        mine = {"TableName": stack.outputs["mine"], "ProjectionExpression": "hint"}
        stack.send("reader", request | mine)
        stack.wait(timeout=240)
        assert stack.received("read") == ["allowed", *["AccessDeniedException"] * 4]


def test_a_delay_shows_until_it_ends_or_its_run_does():
    with memory_stack(program) as stack:
        kept, cancelled = stack.send("rows", []), stack.send("rows", [1])
        rows, rest = progress(stack, kept)
        assert (rows, rest["component"]) == (listed("rows", 0, 0), "rest")
        assert abs(rest["until"] - stack.now - timedelta(days=1)) < timedelta(seconds=10)
        stack.cancel("jobs", cancelled)
        assert progress(stack, cancelled) == [listed("rows", 1, 1)]
        stack.cli("pause", "rest")
        stack.advance("25h")
        assert progress(stack, kept) == [rows]


def nested():
    inner = ff.SprayFanout("inner", to=ff.Delay("nap", "1h", to=ff.Reducer("sum", ff.All())))
    through = ff.ComposablePipeline("through", {"inner": inner})
    ff.Parallel(
        "both", {"slow": through, "quick": ECHO}, to=ff.Reducer("all", ff.All(), to=ff.Runs("jobs"))
    )


def test_the_lists_and_waits_inside_a_list_do_not_show():
    with memory_stack(nested) as stack:
        chain = stack.send("both", [1, 2, 3])
        assert progress(stack, chain) == [listed("both", 1, 2)]
        stack.advance("2h")
        assert progress(stack, chain) == [listed("both", 2, 2)]


def circling():
    each = ff.SprayFanout("pages", to=ff.Reducer("merge", ff.All(), job("count")))
    steps = {"make": job("one_more"), "scan": each, "ask": ff.Callback("ask", ECHO)}
    ff.ComposablePipeline("round", steps, to=ff.Runs("jobs"))


def test_a_route_that_goes_round_shows_only_its_latest_list_and_wait():
    with memory_stack(circling) as stack:
        chain = stack.send("round", {"input": 0}, steps=["make", "scan", "ask"] * 3)
        for count in (1, 2, 3):
            pages, ask = sorted(progress(stack, chain), key=len, reverse=True)
            assert (pages, ask["component"]) == (listed("pages", count, count), "ask")
            answer(stack, "ask", chain)
        assert progress(stack, chain) == [listed("pages", 3, 3)]


def slow_list():
    join = ff.Reducer("merge", ff.All(), job("count"), to=ff.Runs("jobs"))
    ff.SprayFanout("pages", to=ff.Callback("ocr", ECHO, to=join))


def test_an_item_costs_no_write_to_its_run():
    def revisions(count):
        with memory_stack(slow_list) as stack:
            chain = stack.send("pages", [*range(count)])
            for done in range(count):
                assert progress(stack, chain) == [listed("pages", done, count)]
                answer(stack, "ocr", chain)
            table = stack.manifest("jobs").entry.runs.rpartition("/")[2]
            [row] = stack.client("dynamodb").scan(TableName=table)["Items"]
            return int(row["revision"]["N"])

    assert revisions(2) == revisions(12) == 2


def test_a_run_can_be_read_after_its_join_has_been_taken_away():
    with memory_stack(slow_list) as stack:
        chain = stack.send("pages", [1])
        stack.wait()
        answer(stack, "ocr", chain)
        stack.advance("1d")
        stack.update(lambda: ff.Runs("jobs"))
        assert progress(stack, chain) == [listed("pages", None, 1)]


def test_a_late_duplicate_of_a_list_does_not_replace_one_of_the_same_second():
    first, second = (ListNote("it", name, total=2, made=100) for name in ("first", "second"))
    counter, row = Counter("us-east-1", "table", "group"), {}
    for change in adding_list(first), adding_list(second), counting("second", counter):
        row |= changed_fields(row, change, now=100)

    assert changed_fields(row, adding_list(first), now=101) == {}
    assert [(each.id, each.counter) for each in notes_in(row)] == [("second", counter)]
