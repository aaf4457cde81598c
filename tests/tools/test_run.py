import re
import signal
import sys

import pytest

from support import eventually, living_members
from tools.command import REPOSITORY

HANDLERS = """
    import os, time
    import fanfold

    def greet(event, context):
        print("hello", event["name"], end="\\n" * event.get("breaks", 1))

    def tell(event, context):
        print("got", list(fanfold.members(event)))

    def skip_first(event, context):
        if event == 0:
            raise fanfold.Drop

    def hang(event, context):
        print("session", os.getsid(0), flush=True)
        time.sleep(600)
"""


@pytest.fixture
def program(fanfold):
    def write(*lines, name="main.py"):
        fanfold.write("app/work.py", HANDLERS)
        fanfold.write(name, "\n".join(["import pulumi", "import pulumi_fanfold as ff", *lines]))
        return name

    return write


def test_the_orders_example_ships_european_orders_and_audits_large_ones(fanfold):
    lines = fanfold("run", REPOSITORY / "stacks/orders").stdout.splitlines()
    assert sorted(line for line in lines if " | " in line) == [
        "audit.worker | Auditing A-2, worth 2500",
        "audit.worker | Auditing A-3, worth 1200",
        "shipping.worker | Shipping A-1 to c-17",
        "shipping.worker | Shipping A-3 to c-17",
    ]


def test_a_dead_letter_is_reported_and_fails_the_run(fanfold, program):
    path = program('ff.BufferedWorker("greeter", "app/work.greet")')
    sends = ["--send", "greeter", '{"name": "you"}', "--send", "greeter", "-1"]
    once = 'fanfold:defaults={"retries": 0}'

    out = fanfold("run", path, *sends, "--config", once, status=1).stdout

    assert "greeter.worker | hello you\n" in out
    assert "1 ok, 1 failed attempt" in out
    assert "1 dead letter" in out and "TypeError: 'int' object is not subscriptable" in out


def test_output_with_no_line_break_is_shown_apart_from_fanfolds_own_line(fanfold, program):
    path = program('ff.ComposablePipeline("steps", {"greet": "app/work.greet"})')
    out = fanfold("run", path, "--send", "steps", '{"name": "you", "breaks": 0}').stdout
    assert "steps.greet | hello you\n" in out and "1 ok" in out


def test_a_window_that_closes_in_time_is_waited_for_and_a_later_one_is_reported(fanfold, program):
    path = program(
        'ff.Reducer("soon", ff.Window("2s"), "app/work.tell")',
        'ff.Reducer("later", ff.Window("1h"), "app/work.tell")',
    )
    out = fanfold("run", path, "--send", "soon", "1", "--send", "later", "2").stdout
    assert "soon.handler | got [1]" in out
    assert "1 open join" in out and "1 so far; closes at" in out


def test_several_programs_share_an_emulator_and_each_reads_its_stacks_config(fanfold, program):
    fanfold.write("first/Pulumi.yaml", "name: first")
    fanfold.write("first/Pulumi.prod.yaml", "config: {colour: red}")
    program(
        'pulumi.export("ref", ff.BufferedWorker("greeter", "../app/work.greet").ref)',
        'pulumi.export("colour", pulumi.Config().require("colour"))',
        name="first/__main__.py",
    )
    second = program(
        'ref = pulumi.StackReference("org/first/prod").get_output("ref")',
        'print("not JSON")',
        'ff.SprayFanout("all", to=ff.Remote(ref), triggers=[ff.Schedule("rate(1 day)", '
        'payload=[{"name": "a"}, {"name": "b"}])])',
    )

    result = fanfold.json("run", "first", second, "--stack", "prod")

    assert result["outputs"]["first"]["colour"] == "red"
    assert result["functions"][-1]["component"] == "greeter"
    assert result["functions"][-1]["outcomes"] == {"ok": 2}
    drawn = fanfold.json("graph", "first", second, "--stack", "prod")
    assert [node["title"] for node in drawn["nodes"]] == ["greeter", "all", "rate(1 day)"]


def test_an_all_that_is_left_open_fails_the_run(fanfold, program):
    path = program(
        'total = ff.Reducer("total", ff.All(), "app/work.tell")',
        'ff.SprayFanout("pages", to=ff.Callback("ocr", "app/work.skip_first", to=total))',
    )
    result = fanfold("run", path, "--send", "pages", "[0, 1]", status=1)
    assert "1 of 2; missing 1" in result.stdout and "dead letter" not in result.stdout
    assert "The work has stopped, but total (chain" in result.stderr


def test_each_url_is_printed_and_no_secret_output(fanfold, program):
    path = program(
        'ff.BufferedWorker("greeter", "app/work.greet", triggers=[ff.Http()])',
        'pulumi.export("password", pulumi.Output.secret("hunter2"))',
        'pulumi.export("nested", {"url": pulumi.Output.secret("hunter2")})',
    )
    as_json = fanfold("run", path, "--send", "greeter", '{"name": "you"}', "--json")
    with fanfold.background("local", path, ready="Ready") as local:
        for printed in local.output(), as_json.stdout + as_json.stderr:
            assert printed.count("[secret]") == 2 and "hunter2" not in printed
        assert re.search(r"greeter +http://127.0.0.1:\d+/", local.output())


def test_with_nothing_to_start_or_a_wrong_name_it_says_how_to_send(fanfold, program):
    path = program('ff.BufferedWorker("greeter", "app/work.greet")')
    assert "--send NAME PAYLOAD" in fanfold.error("run", path)
    assert "Did you mean 'greeter'?" in fanfold.error("run", path, "--send", "greter", "1")


@pytest.mark.parametrize("command", ["run", "local", "graph"])
def test_a_programs_error_names_its_line(fanfold, program, command):
    error = fanfold.error(command, program('ff.BufferedWorker("greeter", "app/work.gret")'))
    assert "main.py, line 3" in error and 'Did you mean "greet"?' in error


def test_the_timeout_names_what_is_still_busy(fanfold, program):
    path = program('ff.ComposablePipeline("slow", {"hang": "app/work.hang"}, timeout="10m")')
    error = fanfold.error("run", path, "--send", "slow", "1", "--timeout", "1s")
    assert "Still busy after 1 s: 1 invocations of slow" in error


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM])
def test_no_process_outlives_an_interrupted_run(fanfold, program, end):
    path = program('ff.ComposablePipeline("slow", {"hang": "app/work.hang"}, timeout="10m")')
    with fanfold.background("run", path, "--send", "slow", "1", ready="| session") as run:
        session = int(run.output().partition("| session")[2].split()[0])
        assert living_members(session)
        run.send_signal(end)
        assert run.wait(20) == 130
        assert "Traceback" not in run.output()
    eventually(lambda: not living_members(session))


def test_run_says_that_it_leaves_a_message_waiting_in_a_delay(fanfold):
    program = "import pulumi_fanfold as ff; ff.Delay('later', '10m', to=ff.Runs('jobs'))"
    fanfold.write("main.py", program)
    result = fanfold("run", "main.py", "--send", "later", "1")
    assert result.stdout.splitlines()[-1].split() == ["later", "1", "its", "time"]
    assert "does not stay for delays" in result.stderr
