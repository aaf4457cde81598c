import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pulumi_fanfold as ff
from support import sink, work

DOUBLE = work("double")


def cli_that_updates(folder):
    """This process's child that runs `pulumi up` in that folder."""
    for listing in Path("/proc/self/task").glob("*/children"):
        for child in listing.read_text().split():
            if Path(f"/proc/{child}/cwd").resolve() == folder:
                return int(child)
    raise LookupError(folder)


def test_the_manual_mends_an_update_that_was_killed(engine):
    def program():
        ff.BufferedWorker("mail", DOUBLE, to=sink("out"))

    del engine.environment["PULUMI_SKIP_CHECKPOINTS"]
    stack, functions = engine.stack(program), engine.client("lambda")
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(stack.up)
        while not functions.list_functions()["Functions"]:
            assert not wait([killed], timeout=0.5).done
        os.kill(cli_that_updates(engine.folder / stack.project), signal.SIGKILL)
        assert killed.exception()

    # These are the steps of "If the CLI is killed", in docs/deploying.md.
    stack.cli("cancel", "--yes")
    operations = stack.auto.export_stack().deployment["pending_operations"]
    pending = [each["resource"] for each in operations if each["type"] == "creating"]
    names = {each["inputs"]["name"] for each in pending if each["type"].endswith(":Function")}
    made = names & {each["FunctionName"] for each in functions.list_functions()["Functions"]}
    assert made
    for name in made:
        functions.delete_function(FunctionName=name)
    stack.cli("refresh", "--clear-pending-creates", "--yes")
    stack.up()

    stack.operations().send("mail", 21)
    engine.wait(timeout=240)
    assert engine.take(stack.outputs["out"]) == [42]
    assert stack.preview() == []
