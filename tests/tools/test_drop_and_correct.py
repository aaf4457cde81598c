"""`dlq drop`, `dlq redrive --payload`, and ids given by their first characters."""

import itertools
import json
import stat
import sys
from io import StringIO
from pathlib import Path

import pytest

import pulumi_fanfold as ff
from fanfold.contract.message import Message
from fanfold.contract.tasks import Pack
from support import sink, work
from tools.hostile import HOSTILE, stays_text

BAD = {"do": "fail", "text": HOSTILE}
ONCE = {"fanfold:defaults": {"retries": 0}}


def program():
    out, obey = sink("out"), work("obey")
    total = ff.Reducer("total", ff.All(), work("listed"), to=out)
    ff.SprayFanout("queued", worker=obey, to=total)
    ff.SprayFanout("direct", worker=obey, buffer=False, to=total)
    steps = ff.ComposablePipeline("steps", {"obey": obey, "same": work("same")}, to=total)
    ff.SprayFanout("piped", to=steps)
    ff.SprayFanout("ordered", to=ff.BufferedWorker("fifo", obey, fifo=True, to=total))
    ff.SprayFanout("looped", to=ff.LoopingStateMachine("loop", obey, finish=work("only"), to=total))
    ff.BufferedWorker("jobs", obey, to=out)


@pytest.fixture
def failed(operate):
    def run(name, *payloads, **options):
        fanfold, stack = operate(program, config=ONCE)
        chains = [stack.send(name, payload, **options) for payload in payloads]
        stack.wait()
        assert stack.dead_letters() and not stack.received("out")
        return fanfold, stack, chains

    return run


def saved(path):
    return [json.loads(line)["payload"] for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("name", ["queued", "direct", "piped", "ordered", "looped"])
def test_an_all_counts_a_dropped_letter_as_dropped_and_closes(failed, name):
    items = [1, BAD, 3]
    fanfold, stack, _ = failed(name, [[each] for each in items] if name == "looped" else items)

    answer = fanfold.json("dlq", "drop", "--yes")
    stack.wait()

    assert answer["dropped"] == 1 and saved(answer["copy"]) == [BAD]
    assert stat.S_IMODE(Path(answer["copy"]).stat().st_mode) == 0o600
    [event] = stack.handled("total.handler")
    assert (event["data"]["dropped"], event["data"]["members"]) == (1, [1, 3])
    assert stack.dead_letters() == []


@pytest.mark.parametrize("command", ["drop", "redrive"])
def test_a_pack_that_sqs_moved_to_the_dead_letters_is_dealt_with_item_by_item(operate, command):
    fanfold, stack = operate(program, config=ONCE)
    manifest, sqs = stack.manifest("queued"), stack.client("sqs")
    pack = Message("chain", "id", Pack("list", 0, 3, [5, 6, 7]))
    dlq = manifest.dead_letter_queues["worker"].url
    sqs.send_message(QueueUrl=dlq, MessageBody=stack.sender.body(manifest.entry, pack))

    assert "0-2" in fanfold("dlq", "list").stdout
    assert [each["payload"] for each in fanfold.json("dlq", "show")] == [5, 6, 7]
    fanfold("dlq", command, *(["--yes", "--save", "copy"] if command == "drop" else []))
    stack.wait()

    [members] = stack.received("out")
    if command == "drop":
        assert (members, saved("copy")) == ([], [5, 6, 7])
    else:
        assert members == [5, 6, 7]


class Terminal(StringIO):
    def isatty(self):
        return True


def test_it_says_what_it_would_drop_and_asks_first(failed, monkeypatch):
    fanfold, stack, _ = failed("jobs", BAD, chain=HOSTILE)

    assert "add --yes" in fanfold.error("dlq", "drop")
    monkeypatch.setattr(sys, "stdin", Terminal("n\n"))
    assert "This will discard 1 dead letter" in fanfold.error("dlq", "drop")
    assert stays_text(fanfold("dlq", "show"))
    assert len(stack.dead_letters()) == 1 and not list(Path().iterdir())

    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    assert "Dropped 1 dead letter" in fanfold("dlq", "drop", "--chain", HOSTILE).stdout
    assert stack.dead_letters() == []


def test_a_letter_that_came_after_the_question_stays(failed, monkeypatch):
    fanfold, stack, _ = failed("jobs", BAD)

    def hesitate(*_, **options):
        stack.send("jobs", BAD, chain="later")
        stack.wait()

    monkeypatch.setattr(sys, "stdin", Terminal())
    monkeypatch.setattr("typer.confirm", hesitate)
    assert fanfold.json("dlq", "drop")["dropped"] == 1
    assert [letter.chain for letter in stack.dead_letters()] == ["later"]


def test_nothing_is_dropped_without_its_copy(failed):
    large = BAD | {"more": "x" * 300_000}
    fanfold, stack, _ = failed("jobs", large)
    assert "No such file" in fanfold.error("dlq", "drop", "--yes", "--save", "absent/copy")
    assert len(stack.dead_letters()) == 1

    Path("copy").write_text('{"payload": "earlier"}\n')
    fanfold("dlq", "drop", "--yes", "--save", "copy")
    assert saved("copy") == ["earlier", large]


def test_a_drop_that_is_killed_at_any_call_loses_nothing(failed):
    bad = [BAD | {"n": n} for n in range(3)]
    for calls in itertools.count():
        fanfold, stack, _ = failed("queued", [1, *bad])
        words = "dlq", "drop", "queued", "--yes", "--save", f"copy{calls}"
        if not fanfold.killed(calls, *words):
            break
        fanfold(*words)
        stack.wait()
        assert {each["n"] for each in saved(f"copy{calls}")} == {0, 1, 2}
        assert stack.received("out") == [[1]] and stack.dead_letters() == []
    assert calls > 15


@pytest.mark.parametrize("name", ["queued", "direct", "piped", "ordered"])
def test_a_corrected_letter_takes_its_place_in_the_join(failed, name):
    fanfold, stack, _ = failed(name, [1, BAD | {"more": "x" * 300_000}, BAD])
    first, second = sorted(fanfold.json("dlq", "show"), key=lambda letter: letter["index"])
    Path("mended.json").write_text(json.dumps({"text": HOSTILE}), encoding="utf-16")

    fanfold("dlq", "redrive", "--id", second["id"], "--payload", "null")
    stack.wait()
    assert [letter.id for letter in stack.dead_letters()] == [first["id"]]
    fanfold("dlq", "redrive", "--id", first["id"][:12], "--payload", "mended.json")
    stack.wait()

    assert stack.received("out") == [[1, {"text": HOSTILE}, None]]


def test_a_correction_that_is_killed_at_any_call_joins_once(failed):
    for calls in itertools.count():
        fanfold, stack, _ = failed("queued", [1, BAD])
        words = "dlq", "redrive", "queued", "--id", stack.dead_letters()[0].id, "--payload", "2"
        if not fanfold.killed(calls, *words):
            break
        fanfold(*words, status=None)
        stack.wait()
        assert stack.received("out") == [[1, 2]] and stack.dead_letters() == []
    assert calls > 15


def test_a_correction_that_could_have_no_effect_is_refused(failed):
    fanfold, stack, _ = failed("looped", [[BAD]])
    [letter] = stack.dead_letters()
    correct = "dlq", "redrive", "--payload", "2"

    assert "needs --id" in fanfold.error(*correct)
    assert "No dead letter has the id 'other'" in fanfold.error(*correct, "--id", "other")
    assert "from the list that it saved" in fanfold.error(*correct, "--id", letter.id)
    assert [each.letter_id for each in stack.dead_letters()] == [letter.letter_id]


def test_a_chain_may_be_given_by_its_first_characters_unless_they_fit_two(failed):
    fanfold, stack, _ = failed("jobs", BAD, chain="abcd1" + "0" * 27)
    stack.send("jobs", BAD, chain="abcd2" + "0" * 27)
    stack.send("jobs", 1, chain="beef" + "0" * 28)
    stack.wait()

    assert [each["chain"][:5] for each in fanfold.json("dlq", "show", "--chain", "abcd2")] == [
        "abcd2"
    ]
    assert fanfold.json("status", "beef")["path"][0]["outcomes"] == {"ok": 1}
    assert "2 ids start with abcd" in fanfold.error("dlq", "drop", "--chain", "abcd", "--yes")


def test_a_chain_that_the_user_named_is_never_taken_for_a_longer_one(failed):
    fanfold, stack, _ = failed("jobs", BAD, chain="2024-12")
    assert fanfold.json("dlq", "drop", "--chain", "2024-1", "--yes")["dropped"] == 0
    assert len(stack.dead_letters()) == 1


def test_an_id_within_a_pack_is_found_and_never_drops_the_items_beside_it(operate):
    fanfold, stack = operate(program, config=ONCE)
    manifest, sqs = stack.manifest("queued"), stack.client("sqs")
    pack = Message("chain", "id", Pack("list", 0, 3, [5, 6, 7]))
    dlq = manifest.dead_letter_queues["worker"].url
    sqs.send_message(QueueUrl=dlq, MessageBody=stack.sender.body(manifest.entry, pack))
    ids = [each["id"] for each in fanfold.json("dlq", "show")]

    assert [each["payload"] for each in fanfold.json("dlq", "show", "--id", ids[1][:8])] == [6]
    for id in ids:
        assert "with 2 other messages" in fanfold.error("dlq", "drop", "--id", id, "--yes")
    assert fanfold.json("dlq", "redrive", "--id", ids[1]) == {"sent": 1}
    stack.wait()
    assert stack.received("out") == [[5, 6, 7]]


def test_a_copy_starts_on_a_line_of_its_own_after_one_that_was_cut_short(failed):
    fanfold, _, _ = failed("jobs", BAD)
    Path("copy").write_text('{"payload": "cut sh')
    fanfold("dlq", "drop", "--yes", "--save", "copy")
    _, last = Path("copy").read_text().splitlines()
    assert json.loads(last)["payload"] == BAD
