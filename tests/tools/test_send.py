"""The command reaches this stack as it would AWS: by credentials and an endpoint alone."""

import json
import signal
import time
from pathlib import Path

import pytest

import pulumi_fanfold as ff
from fanfold.contract.codec import dumps
from fanfold_tools import local_stack
from fanfold_tools.operations.activity import read_lines
from support import eventually, sink, take, work
from tools.command import Shell
from tools.hostile import HOSTILE, stays_text

SAY = f"{Path(__file__).parent}/app/talk.say"

# Longer than the quiet spell after which a chain with nothing promised counts as finished.
SLOW = {"n": 0, "seconds": 2.5}


def program():
    out = sink("out")
    steps = {"extractor": work("extractor"), "slow": work("slow"), "tagger": work("tagger")}
    ff.ComposablePipeline("steps", steps, to=out)
    ff.BufferedWorker("echo", work("same"), to=out)
    ff.LoopingStateMachine("loop", work("slow"), finish=work("listed"), to=out)
    ff.ComposablePipeline("talk", {"say": SAY})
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


def test_wait_follows_what_a_rule_starts(aws, stack):
    result = aws.json("send", "router", json.dumps(SLOW), "--wait")
    assert [each["component"] for each in result["functions"]] == ["router", "routed"]


def test_status_imports_no_pulumi(aws, stack):
    lagging = Shell(aws.folder, stack, lagging=True)
    lagging.env["PYTHONPROFILEIMPORTTIME"] = "1"
    result = lagging("status")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "No queued messages" in result.stdout and "boto3" in imported
    assert not [name for name in imported if name.startswith(("pulumi", "grpc", "ministack"))]


def test_logs_shows_what_was_printed_for_one_chain_and_follows(aws, stack):
    stack.send("talk", "first", chain="other")
    stack.wait()
    chain = stack.send("talk", HOSTILE)
    stack.wait()
    stack.send("talk", "last", chain="other")
    stack.wait()

    own = aws("logs", chain[:8])
    assert stays_text(own) and "first" not in own.stdout and "last" not in own.stdout
    assert " talk.say | </text>" in own.stdout and "duration_ms" not in own.stdout
    lines = map(json.loads, aws("logs", "other", "--json").stdout.splitlines())
    assert [line["text"] for line in lines] == ["first", "last"]
    assert "Nothing was printed" in aws("logs", "--component", "echo").stderr

    with aws.background("logs", "--component", "talk", "--follow", ready="| last") as logs:
        stack.send("talk", "news")
        eventually(lambda: "| news" in logs.output())
        logs.send_signal(signal.SIGINT)
        assert logs.wait(20) == 0 and logs.output().count("| last") == 1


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
