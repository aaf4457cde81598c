"""The commands that steer a stack, once each through boto3 and the local stack."""

import json

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from support import eventually, work
from tools.command import Shell

BAD = {"do": "fail"}


def program():
    runs = ff.Runs("jobs")
    total = ff.Reducer("total", ff.All(), work("listed"), to=runs)
    ff.SprayFanout("spray", worker=work("obey"), retries=0, to=total)
    ff.Callback("approval", work("same"), to=runs)
    ff.Delay("later", "3d", to=runs)


def test_an_operator_holds_mends_closes_and_cancels_runs(tmp_path):
    with local_stack(program) as stack:
        fanfold = Shell(tmp_path, stack)
        fanfold("pause", "spray")
        mended, closed, cancelled = (stack.send("spray", [n, BAD, BAD]) for n in range(3))
        for name in "approval", "later":
            stack.send(name, 1)
        stack.wait()
        status = fanfold.json("status")
        assert status["paused"] == ["spray"] and stack.handled("spray.worker") == []
        assert {e["component"]: e["messages"] for e in status["waiting"]} == {
            "approval": 1,
            "later": 1,
        }

        fanfold("unpause", "spray")
        eventually(lambda: stack.count_dead_letters() == 6)
        stack.wait()
        first = min(stack.dead_letters(chain=mended), key=lambda letter: letter.index)
        fanfold("dlq", "redrive", "--id", first.id, "--payload", '"mended"')
        assert fanfold.json("dlq", "drop", "--chain", mended[:8], "--yes")["dropped"] == 1
        fanfold("join", "close", "total", "--chain", closed, "--yes")
        copy = tmp_path / fanfold.json("cancel", cancelled[:8], "--yes")["copy"]
        stack.wait()

        assert fanfold.json("runs", mended)["result"] == [0, "mended"]
        assert stack.get_run("jobs", closed).result == [1]
        assert stack.get_run("jobs", cancelled).state == "cancelled"
        saved = [json.loads(line)["payload"] for line in copy.read_text().splitlines()]
        assert saved == [2, BAD, BAD]
        assert {letter.chain for letter in stack.dead_letters()} == {closed}
