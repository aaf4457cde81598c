"""The command reaches this stack as it would AWS: by credentials and an endpoint alone."""

import json
import time

import pytest

import pulumi_fanfold as ff
from fanfold.contract.codec import dumps
from fanfold_tools import local_stack
from fanfold_tools.operations.activity import read_lines
from support import eventually, sink, take, work
from tools.command import Shell

# Longer than the quiet spell after which a chain with nothing promised counts as finished.
SLOW = {"n": 0, "seconds": 2.5}


def program():
    out = sink("out")
    steps = {"extractor": work("extractor"), "slow": work("slow"), "tagger": work("tagger")}
    ff.ComposablePipeline("steps", steps, to=out)
    ff.BufferedWorker("echo", work("same"), to=out)
    ff.BufferedWorker("once", work("same"), fifo=True, dedupe_by="order", to=out)
    last = ff.BufferedWorker("last", work("slow"), to=out)
    first = ff.Reducer("first", ff.All(), work("only"), to=last)
    ff.Parallel("branches", {"a": work("same")}, to=first)
    ff.LoopingStateMachine("loop", work("slow"), finish=work("listed"), to=out)
    ff.LoopingStateMachine("failing-loop", work("obey"), retries=0, to=out)
    ff.LoopingStateMachine("until", work("obey"), until={"done": True}, to=out)
    tolerant = ff.Reducer("tolerant", ff.All(tolerate=1), work("listed"), to=out)
    ff.SprayFanout("spray", worker=work("obey"), retries=0, to=tolerant)
    ff.Reducer("window", ff.Window("3s"), work("listed"), to=out)
    ff.Reducer("pair", ff.Count(2), work("listed"), to=out)
    routed = ff.BufferedWorker("routed", work("slow"), to=out)
    ff.EventRouter("router", {"all": ff.Route({"source": ["fanfold"]}, to=routed)})


@pytest.fixture(scope="module")
def stack():
    with local_stack(program) as stack:
        yield stack


@pytest.fixture
def aws(tmp_path, stack):
    yield Shell(tmp_path, stack)
    take(stack, "out")


@pytest.mark.parametrize(
    ("name", "payload", "last", "letters"),
    [
        ("steps", SLOW, "steps.tagger", 0),
        ("branches", SLOW, "last.worker", 0),
        ("loop", [SLOW], "loop.finish", 0),
        ("window", 1, "window.handler", 0),
        ("spray", [], "tolerant.handler", 0),
        ("until", {"do": "drop"}, "until.worker", 0),
        ("spray", [1, {"do": "fail"}, {"do": "drop"}], "tolerant.handler", 1),
        ("spray", "no list", "spray.load", 1),
        ("failing-loop", [{"do": "fail"}, 2], "failing-loop.worker", 1),
    ],
)
def test_wait_ends_when_the_chain_does(aws, name, payload, last, letters):
    words = "send", name, json.dumps(payload), "--wait", "--timeout", "60"
    result = aws.json(*words, status=letters)

    assert result["unfinished"] == result["open_joins"] == []
    assert last in [f"{each['component']}.{each['function']}" for each in result["functions"]]
    assert sum(each["count"] for each in result["dead_letters"]) == letters


def test_wait_follows_what_a_rule_starts(aws, stack):
    result = Shell(aws.folder, stack, lagging=True).json(
        "send", "router", json.dumps(SLOW), "--wait"
    )
    assert [each["component"] for each in result["functions"]] == ["router", "routed"]


def test_wait_does_not_wait_for_a_duplicate_or_for_other_senders(aws, stack):
    stack.send("once", {"order": 1})
    assert aws.json("send", "once", '{"order": 1}', "--wait")["functions"] == []

    [join] = aws.json("send", "pair", "1", "--chain", "c", "--wait")["open_joins"]
    assert (join["arrived"], join["total"]) == (1, 2)
    assert aws.json("send", "pair", "2", "--chain", "c", "--wait")["open_joins"] == []
    assert take(stack, "out") == [{"order": 1}, [1, 2]]


def test_wait_gives_up_at_the_timeout_and_status_shows_the_loop_going_on(aws):
    items = json.dumps([{"n": 0, "seconds": 0}, {"n": 1, "seconds": 6}])
    error = aws.error("send", "loop", items, "--wait", "--timeout", "1")
    assert "Still waiting for loop.finish" in error and "fanfold status" in error

    def positions():
        return [(each["position"], each["total"]) for each in aws.json("status")["running_loops"]]

    eventually(lambda: positions() == [(1, 2)])


def test_steps_picks_a_route(aws, stack):
    assert aws.json("send", "steps", "{}", "--steps", "tagger, extractor", "--wait")
    assert take(stack, "out") == [{"trail": ["tagger", "extractor"]}]


def test_a_payload_is_the_same_from_an_argument_standard_input_or_any_editor(aws, stack):
    payload = {"name": "Zoë 🦊", "n": 10**20}
    text = "\r\n" + json.dumps(payload, ensure_ascii=False, indent=1).replace("\n", "\r\n") + "\r\n"
    aws("send", "echo", text)
    aws("send", "echo", stdin=text.encode("utf-8-sig"))
    for encoding in "utf-8-sig", "utf-16":
        (aws.folder / "payload.json").write_bytes(text.encode(encoding))
        aws("send", "echo", "payload.json")
    assert take(stack, "out") == [payload] * 4

    (aws.folder / "payload.json").write_bytes('"Zoë"'.encode("cp1252"))
    assert "Save it as UTF-8" in aws.error("send", "echo", "payload.json")


@pytest.mark.parametrize("chain", ['a "b" \\ -c ?d %e% {$.f}', "*", "é"])
def test_a_chain_of_any_text_finds_its_own_path_only(aws, stack, chain):
    stack.send("echo", 1, chain=chain)
    stack.send("echo", 2, chain=f"{chain} too")
    stack.wait()
    [step] = aws.json("status", chain)["path"]
    assert (step["component"], step["outcomes"]) == ("echo", {"ok": 1})


def test_a_log_longer_than_one_page_is_read_whole(stack):
    group = stack.manifest("routed").functions["worker"].log_group
    logs, names = stack.client("logs"), {"logGroupName": group, "logStreamName": "long"}
    line = {"fanfold": "message", "chain": "long", "duration_ms": 1, "outcome": "ok"}
    line |= {"component": "routed", "function": "worker"}
    now = int(time.time() * 1000)
    logs.create_log_stream(**names)
    for start in range(0, 12_000, 3000):
        events = [
            {"timestamp": now + n // 7, "message": dumps(line | {"id": str(n)})}
            for n in range(start, start + 3000)
        ]
        logs.put_log_events(**names, logEvents=events)

    assert [int(each.id) for each in read_lines(stack, 0, "long")] == list(range(12_000))
