"""`send --wait` follows the manifests' links, with AWS's slow logs and counts."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import pulumi_fanfold as ff
from fanfold.contract import ids
from fanfold.contract.codec import dumps
from fanfold_tools.operations import Lag
from support import sink, work

APP = Path(__file__).parent / "app"
TEN_MINUTES = 600


def program():
    out, same, obey, listed = sink("out"), work("same"), work("obey"), work("listed")
    ff.ComposablePipeline("steps", {"a": same, "b": same, "c": same}, to=out)
    ff.BufferedWorker("once", same, fifo=True, dedupe_by="order", to=out)
    last = ff.BufferedWorker("last", same, to=out)
    ff.Parallel("branches", {"a": same, "b": same}, to=ff.Reducer("both", ff.All(), to=last))
    ff.LoopingStateMachine("loop", obey, finish=listed, retries=0, to=out)
    ff.LoopingStateMachine("until", obey, until={"done": True}, to=out)
    tolerant = ff.Reducer("tolerant", ff.All(tolerate=1), listed, to=out)
    ff.SprayFanout("spray", worker=obey, retries=0, to=tolerant)
    inner = ff.Reducer("inner", ff.All(), listed, to=ff.Reducer("outer", ff.All(), listed))
    ff.SprayFanout("nested", to=ff.SprayFanout("within", to=inner))
    ff.Reducer("window", ff.Window("1m"), listed, to=out)
    ff.Reducer("pair", ff.Count(2), listed, to=out)
    ff.SprayFanout("packed", worker=same, to=last)
    ff.BufferedWorker("twice", obey, retries=0, on_error=work("only"))
    ff.Delay("delay", "1m", to=last)
    ff.Callback("unanswered", same, "1m", on_error=f"{APP}/jobs.fall_back", to=last)
    ff.EventRouter("router", {"all": ff.Route({"source": ["fanfold"]}, to=last)})


@pytest.fixture
def fanfold(operate):
    fanfold, _ = operate(program)
    # Long polls on empty queues would each pass a second, one after another, on this clock.
    fanfold.lag = replace(Lag.AWS, counts=0)
    return fanfold


def delay_logs(fanfold, place):
    component, function = place.split(".")
    group = fanfold.stack.manifest(component).functions[function].log_group

    def intercept(operation, request, call):
        answer = call()
        if request.get("logGroupName") == group:
            shown = (fanfold.stack.cloud.now() - TEN_MINUTES) * 1000
            answer["events"] = [each for each in answer["events"] if each["timestamp"] < shown]
        return answer

    fanfold.intercept = intercept


def places(result):
    return [f"{each['component']}.{each['function']}" for each in result["functions"]]


@pytest.mark.parametrize(
    ("name", "payload", "last", "letters"),
    [
        ("steps", {}, "steps.c", 0),
        ("branches", {}, "last.worker", 0),
        ("loop", [1, 2], "loop.finish", 0),
        ("window", 1, "window.handler", 0),
        ("spray", [], "tolerant.handler", 0),
        ("spray", list(range(25)), "spray.worker", 0),
        ("packed", list(range(200)), "last.worker", 0),
        ("nested", [], "outer.handler", 0),
        ("nested", [[], [1, 2]], "outer.handler", 0),
        ("until", {"do": "drop"}, "until.worker", 0),
        ("spray", [1, {"do": "fail"}, {"do": "drop"}], "tolerant.handler", 1),
        ("router", {}, "last.worker", 0),
        ("delay", 1, "last.worker", 0),
        ("unanswered", 1, "last.worker", 0),
    ],
)
def test_it_ends_when_the_last_line_has_come_ten_minutes_late(
    fanfold, name, payload, last, letters
):
    delay_logs(fanfold, last)
    began = fanfold.stack.cloud.now()

    result = fanfold.json("send", name, json.dumps(payload), "--wait", status=letters)

    assert result["unfinished"] == result["open_joins"] == [] and last in places(result)
    assert sum(each["count"] for each in result["dead_letters"]) == letters
    assert TEN_MINUTES < fanfold.stack.cloud.now() - began < TEN_MINUTES + 150


@pytest.mark.parametrize(
    ("name", "payload"),
    [("spray", "no list"), ("loop", [{"do": "fail"}, 2]), ("twice", {"do": "fail"})],
)
def test_it_does_not_wait_for_what_a_dead_letter_has_stopped(fanfold, name, payload):
    result = fanfold.json("send", name, json.dumps(payload), "--wait", status=1)
    assert result["unfinished"] == [] and len(result["dead_letters"]) == 1


def test_a_pack_that_is_handled_twice_counts_once(fanfold):
    """The second time, its items have a line each."""

    def intercept(operation, request, call):
        answer = call()
        for event in list(answer.get("events", ())):
            if (line := json.loads(event["message"])).get("scope"):
                second = {"id": ids.item(line["scope"], line["index"] + 1), "messages": 1}
                answer["events"].append(event | {"message": dumps(line | second)})
                repeated.append(second)
        return answer

    fanfold.intercept, repeated = intercept, []
    result = fanfold.json("send", "packed", json.dumps(list(range(200))), "--wait")
    assert repeated and result["unfinished"] == []


def test_it_follows_a_route_to_its_end(fanfold):
    delay_logs(fanfold, "steps.a")
    result = fanfold.json("send", "steps", "{}", "--steps", "c, a", "--wait")
    assert sorted(places(result)) == ["steps.a", "steps.c"]


def test_it_does_not_wait_for_a_duplicate_or_for_other_senders(fanfold):
    fanfold.stack.send("once", {"order": 1})
    assert fanfold.json("send", "once", '{"order": 1}', "--wait")["functions"] == []

    [join] = fanfold.json("send", "pair", "1", "--chain", "c", "--wait")["open_joins"]
    assert (join["arrived"], join["total"]) == (1, 2)
    assert fanfold.json("send", "pair", "2", "--chain", "c", "--wait")["open_joins"] == []


def test_a_stale_count_is_not_taken_for_a_duplicate(fanfold):
    fanfold.lag = Lag.AWS
    [queue] = fanfold.stack.manifest("once").queues.values()
    cloud, began = fanfold.stack.cloud, fanfold.stack.cloud.now()

    def intercept(operation, request, call):
        if operation == "receive_message":
            return {}
        answer = call()
        if operation == "filter_log_events" and cloud.now() < began + 100:
            answer["events"] = []
        if request.get("QueueUrl") == queue.url and operation == "get_queue_attributes":
            shows = began + 50 < cloud.now() < began + 100
            answer["Attributes"]["ApproximateNumberOfMessages"] = str(int(shows))
        return answer

    fanfold.intercept = intercept
    assert places(fanfold.json("send", "once", '{"order": 2}', "--wait")) == ["once.worker"]


def test_at_the_timeout_it_names_what_it_waits_for(fanfold):
    delay_logs(fanfold, "steps.c")
    error = fanfold.error("send", "steps", "{}", "--wait", "--timeout", "1m")
    assert "Still waiting for steps.c after 60 s" in error
