import itertools
import json
from pathlib import Path

import pytest

import pulumi_fanfold as ff
from support import sink, work
from tools.hostile import HOSTILE, stays_text

BAD, LARGE = {"do": "fail"}, "x" * 50_000


def program():
    out, listed = sink("out"), work("listed")
    total = ff.Reducer("total", ff.All(), listed, to=out)
    ff.SprayFanout("spray", worker=work("obey"), retries=0, to=total)
    inner = ff.Reducer("inner", ff.All(), listed, to=total)
    within = ff.SprayFanout("within", worker=work("obey"), retries=0, to=inner)
    ff.SprayFanout("nested", to=within)
    ff.Reducer("orders", ff.Count(3), listed, group_by="customer", to=out)


@pytest.fixture
def stuck(operate):
    def run(name="spray", *payloads):
        fanfold, stack = operate(program)
        chains = [stack.send(name, each) for each in payloads or [[HOSTILE, BAD, LARGE]]]
        stack.wait()
        return fanfold, stack, chains

    return run


def saved(path):
    lines = map(json.loads, Path(path).read_text().splitlines())
    return {line["index"]: line["payload"] for line in lines}


def test_show_gives_the_members_of_the_group_that_is_meant(stuck):
    fanfold, _, chains = stuck("spray", [HOSTILE, BAD, LARGE], [BAD, 2])

    assert "2 groups fit" in fanfold.error("join", "show", "total")
    assert "only a reducer has groups" in fanfold.error("join", "show", "spray")
    assert "no such open group" in fanfold.error("join", "show", "total", "--chain", "other")
    words = "join", "show", "total", "--chain", chains[0][:8]
    shown = fanfold.json(*words)
    assert shown["members"] == [{"index": 0, "payload": HOSTILE}, {"index": 2, "payload": LARGE}]
    assert shown["missing"] == [1]
    limited = fanfold(*words, "--limit", "1")
    assert stays_text(limited) and "raise --limit" in limited.stderr


def test_close_calls_the_handler_once_with_what_is_there(stuck):
    fanfold, stack, _ = stuck()
    error = fanfold.error("join", "close", "total")
    assert "with 2 items, without 1" in error and "add --yes" in error
    assert stack.received("out") == []

    fanfold("join", "close", "total", "--yes")
    stack.advance("3d")

    assert stack.received("out") == [[HOSTILE, LARGE]]
    assert stack.handled("total.handler")[0]["data"]["missing"] == [1]
    assert [letter.where for letter in stack.dead_letters()] == ["spray.worker"]


def test_abandon_ends_a_group_with_no_handler_or_deadline_and_keeps_a_copy(stuck):
    fanfold, stack, _ = stuck()
    assert "add --yes" in fanfold.error("join", "abandon", "total")

    answer = fanfold.json("join", "abandon", "total", "--yes")
    stack.advance("3d")

    assert saved(answer["copy"]) == {0: HOSTILE, 2: LARGE}
    assert stack.handled("total.handler") == fanfold.json("status")["open_joins"] == []
    assert [letter.where for letter in stack.dead_letters()] == ["spray.worker"]


def test_an_outer_all_counts_an_abandoned_group_as_dropped(stuck):
    fanfold, stack, _ = stuck("nested", [[1, BAD], [2, 3]])
    fanfold("join", "abandon", "inner", "--yes")
    stack.wait()
    assert stack.received("out") == [[[2, 3]]]


@pytest.mark.parametrize("command", ["close", "abandon"])
def test_a_keys_next_group_starts_afresh(stuck, command):
    orders = [{"customer": HOSTILE, "n": n} for n in range(4)]
    fanfold, stack, _ = stuck("orders", orders[0], {"customer": "other"})

    assert stays_text(fanfold("join", command, "orders", "--key", HOSTILE, "--yes"))
    for order in orders[1:]:
        stack.send("orders", order)
        stack.wait()

    assert stack.received("out") == [orders[:1]] * (command == "close") + [orders[1:]]


@pytest.mark.parametrize("command", ["close", "abandon"])
def test_killed_at_any_call_it_can_be_run_again_and_loses_no_member(stuck, command):
    for calls in itertools.count(len(stuck()[1].manifests) + 1):
        fanfold, stack, _ = stuck()
        words = ["join", command, "total", "--yes"]
        words += ["--save", f"copy{calls}"] * (command == "abandon")
        if not fanfold.killed(calls, *words):
            break
        fanfold(*words, status=None)
        stack.wait()

        assert fanfold.json("status")["open_joins"] == []
        if command == "close":
            assert stack.received("out") == [[HOSTILE, LARGE]]
        else:
            assert stack.received("out") == []
            assert saved(f"copy{calls}") == {0: HOSTILE, 2: LARGE}
    assert calls > 12
