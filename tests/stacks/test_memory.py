"""What only the memory stack does: its clock, its faults, and handlers in the test's process."""

import io
import os
import pdb
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

import boto3
import moto
import pulumi
import pulumi_aws as aws
import pytest
from botocore.config import Config
from botocore.endpoint import Endpoint

import pulumi_fanfold as ff
from fanfold_tools import memory_stack
from fanfold_tools.memory.boto import answered_by
from fanfold_tools.memory.errors import NotModelled

from .sample import till

SAMPLE = Path(__file__).parent / "sample"
ECHO, TOTAL = f"{SAMPLE}/handlers.echo", f"{SAMPLE}/handlers.total"


def program():
    ff.Reducer("window", ff.Window("10m"), handler=TOTAL, to=aws.sqs.Queue("totals"))
    ff.Reducer("pair", ff.Count(2), deadline="48h")
    weekdays = ff.Schedule("cron(0 7 ? * MON-FRI *)", "wake", timezone="Europe/Paris")
    ff.BufferedWorker("morning", ECHO, triggers=[weekdays])
    ff.BufferedWorker("batched", ECHO, batch_size=50, batch_window="1m")
    ff.LoopingStateMachine("endless", ECHO, until={"done": True})
    for name in ("charge", "charge_once", "inspect", "call_out"):
        ff.BufferedWorker(name, f"{SAMPLE}/till.{name}")
    for colour in ("red", "blue"):
        painter = ff.Handler(f"{SAMPLE}/paint.colour", env={"COLOUR": colour})
        ff.BufferedWorker(colour, painter, to=aws.sqs.Queue(f"{colour}-paint"))
    receipts = aws.s3.Bucket("receipts")
    aws.s3.BucketNotification("events", bucket=receipts.bucket, eventbridge=True)
    ledger = aws.dynamodb.Table("ledger", hash_key="id", attributes=[{"name": "id", "type": "S"}])
    env = {"RECEIPTS": receipts.bucket, "LEDGER": ledger.name}
    ff.BufferedWorker("file", ff.Handler(f"{SAMPLE}/till.file_receipt", env=env))
    ff.BufferedWorker("filed", ECHO, triggers=[ff.Bucket(receipts)])
    pulumi.export("names", env)


@pytest.fixture
def stack(fanfold_stack):
    return fanfold_stack(program)


@pytest.fixture
def charges(monkeypatch):
    made = []
    monkeypatch.setattr(till, "bank", lambda amount, key=None: made.append((amount, key)))
    return made


def test_a_window_closes_when_its_time_has_passed_and_no_sooner(stack):
    for number in (1, 2):
        stack.send("window", number, chain="one")
    stack.wait()
    stack.advance("9m")
    assert stack.received("totals") == []
    stack.advance("1m")
    assert stack.received("totals") == [3]


def test_a_deadline_of_two_days_passes_in_a_moment(stack):
    stack.send("pair", "alone")
    stack.wait()
    stack.advance("47h")
    assert stack.dead_letters() == []
    stack.advance("1h")
    [letter] = stack.dead_letters()
    assert letter.error.startswith("DeadlineExceeded")


def test_wait_fires_no_timer_however_long_the_work_takes(stack, monkeypatch):
    monkeypatch.setattr(till, "bank", lambda amount: 1 / 0)
    began = stack.now
    stack.send("window", 1)
    while (stack.now - began).total_seconds() < 700:
        stack.send("charge", 5)
        stack.wait()
    assert stack.received("totals") == []
    stack.advance(0)
    assert stack.received("totals") == [1]


def test_a_schedule_fires_by_its_own_calendar_and_timezone(fanfold_stack):
    stack = fanfold_stack(program, start=datetime(2031, 7, 4, 4, 59, tzinfo=UTC))  # a Friday
    fired = []
    for duration in ("59s", "1s", "2d", "1d"):
        stack.advance(duration)
        fired.append(len(stack.handled("morning.worker")))
    assert fired == [0, 1, 1, 2]


def test_a_batch_waits_for_its_window_unless_it_is_full(stack):
    for number in range(60):
        stack.send("batched", number)
    stack.advance("59s", wait=False)
    assert len(stack.handled("batched.worker")) == 50
    stack.advance("1s", wait=False)
    assert len(stack.handled("batched.worker")) == 60
    assert stack.calls()["lambda:Invoke"] == 2


def test_work_that_never_ends_is_named(stack):
    stack.send("endless", {"done": False})
    with pytest.raises(TimeoutError, match=r"Still busy after 0.05 s: endless\.worker ran"):
        stack.wait(timeout=0.05)


def test_work_that_never_ends_during_a_long_poll_is_not_blamed_on_the_poll(stack):
    sqs, world = stack.client("sqs"), stack.account.world
    dlq = next(each for each in stack.deployment.of_type("Queue") if "dlq" in each.name)
    stack.send("endless", {"done": False})
    world.most_turns = world.turns + 5
    with pytest.raises(TimeoutError, match="the work does not end"):
        sqs.receive_message(QueueUrl=dlq.outputs["url"], WaitTimeSeconds=20)


def test_a_dead_letter_has_the_traceback_from_the_handler_down(stack, monkeypatch):
    monkeypatch.setattr(till, "bank", lambda amount: 1 / 0)
    stack.send("charge", 5)
    stack.wait()
    [letter] = stack.dead_letters()
    _, first_frame, *_, last = letter.traceback.splitlines()
    assert first_frame.endswith("in charge") and "till.py" in first_frame
    assert last == "ZeroDivisionError: division by zero"


def charged(handler, seed, charges):
    charges.clear()
    with memory_stack(program, faults=seed) as stack:
        for amount in (10, 20, 30):
            stack.send(handler, amount)
        stack.wait()
        assert stack.dead_letters() == []
    # A bank makes one charge for each idempotency key.
    return list({key or number: amount for number, (amount, key) in enumerate(charges)}.values())


def test_faults_catch_a_handler_that_charges_twice(charges):
    assert charged("charge", None, charges) == [10, 20, 30]
    twice = [seed for seed in range(10) if len(charged("charge", seed, charges)) > 3]
    assert len(twice) >= 5


def test_the_handler_passes_once_it_uses_the_messages_id(charges):
    for seed in range(50):
        assert sorted(charged("charge_once", seed, charges)) == [10, 20, 30]


def test_a_seed_gives_the_same_run_each_time_and_seeds_differ(charges):
    runs = [tuple(charged("charge", seed, charges)) for seed in [*range(8), *range(8)]]
    assert runs[:8] == runs[8:]
    assert len(set(runs)) > 4


def test_a_failure_under_faults_says_how_to_replay_it():
    with pytest.raises(AssertionError) as failure, memory_stack(program, faults=7):
        raise AssertionError
    assert "faults=7) replays them" in failure.value.__notes__[0]


def debugger(monkeypatch, commands):
    screen = io.StringIO()

    def stop_here():
        session = pdb.Pdb(stdin=io.StringIO(commands), stdout=screen, nosigint=True, readrc=False)
        session.set_trace(sys._getframe(1))

    monkeypatch.setattr(sys, "breakpointhook", stop_here)
    return screen


def test_a_test_stops_at_a_breakpoint_in_a_handler(stack, monkeypatch):
    screen = debugger(monkeypatch, "p order['id'] * 6\ncontinue\n")
    stack.send("inspect", {"id": 7})
    stack.wait()
    assert "till.py" in screen.getvalue() and "(Pdb) 42" in screen.getvalue()
    assert stack.handled("inspect.worker") == [{"id": 7}]


def test_quitting_the_debugger_ends_the_test_and_is_not_retried(stack, monkeypatch):
    screen = debugger(monkeypatch, "quit\n")
    stack.send("inspect", {"id": 7})
    with pytest.raises(pdb.bdb.BdbQuit):
        stack.wait()
    assert screen.getvalue().count("(Pdb)") == 1


def test_a_handler_runs_in_the_tests_thread_and_leaves_no_trace(stack, monkeypatch):
    threads = []
    monkeypatch.setattr(till, "bank", lambda amount: threads.append(threading.current_thread()))
    before = dict(os.environ), os.getcwd(), sys.path[:]
    stack.send("charge", 5)
    stack.send("red", {})
    stack.wait()
    assert threads == [threading.current_thread()]
    assert (dict(os.environ), os.getcwd(), sys.path) == before
    assert not [name for name in sys.modules if name.endswith("sample.paint")]


def test_each_function_imports_its_module_under_its_own_environment(stack):
    for colour in ("red", "blue", "red"):
        stack.send(colour, {})
        stack.wait()
    assert stack.received("red-paint") == [["red", 1], ["red", 2]]
    assert stack.received("blue-paint") == [["blue", 1]]


def test_a_handlers_boto3_calls_reach_the_programs_resources(stack):
    names = stack.outputs["names"]
    stack.send("file", {"id": "A", "total": 12})
    stack.wait()
    assert stack.handled("filed.worker") == [{"bucket": names["RECEIPTS"], "key": "A", "size": 4}]
    row = stack.client("dynamodb").get_item(TableName=names["LEDGER"], Key={"id": {"S": "A"}})
    assert row["Item"]["total"] == {"N": "12"}

    stack.send("file", {"id": "A", "total": 99})  # the handler catches the failed condition
    stack.wait()
    assert len(stack.handled("file.worker")) == 2 and len(stack.handled("filed.worker")) == 1


def test_a_call_that_memory_cannot_answer_fails_the_test_and_stays_on_this_machine(stack):
    stack.send("call_out", {})
    with pytest.raises(NotModelled, match=r"cannot answer s3\.create_bucket.*moto"):
        stack.wait()


def test_moto_answers_first(stack):
    with moto.mock_aws():
        stack.send("call_out", {})
        stack.wait()
        assert [each["Name"] for each in boto3.client("s3").list_buckets()["Buckets"]] == ["made"]


def test_a_later_program_that_looks_a_queue_up_finds_what_is_in_it(fanfold_stack):
    def owner():
        pulumi.export("url", aws.sqs.Queue("inbox").url)

    def reader():
        url = pulumi.StackReference("owner/dev").require_output("url")
        ff.BufferedWorker("read", ECHO, triggers=[ff.Queue(aws.sqs.Queue.get("theirs", url))])

    first = fanfold_stack(owner)
    first.client("sqs").send_message(QueueUrl=first.outputs["url"], MessageBody="early")
    second = first.deploy(reader)
    second.wait()
    assert second.handled("read.worker") == first.received("inbox") == ["early"]


RETRIES = 1


def retries():
    return RETRIES


def varying():
    pulumi.export("runs", [retries(), os.environ.get("FLAVOUR"), os.urandom(8).hex()])


def test_a_program_runs_again_only_when_its_inputs_change(monkeypatch):
    def outputs(**options):
        with memory_stack(varying, **options) as stack:
            return tuple(stack.outputs["runs"])

    seen = [outputs(), outputs(), outputs(config={"a": 1})]
    monkeypatch.setitem(globals(), "RETRIES", 2)
    seen.append(outputs())
    monkeypatch.setenv("FLAVOUR", "mint")
    seen.append(outputs())
    assert seen[0] == seen[1] and len(set(seen)) == 4


@pytest.mark.parametrize("faults", [True, "7", 0.5])
def test_faults_must_be_a_seed(faults):
    with pytest.raises(TypeError, match="must be a seed"), memory_stack(program, faults=faults):
        pass


def test_it_needs_no_emulator_zip_process_or_port(tmp_path):
    script = f"""
import sys
sys.modules.update(ministack=None, hypercorn=None)
import pulumi_fanfold as ff
from fanfold_tools import memory_stack

def refuse(event, arguments):
    assert event not in ("subprocess.Popen", "os.fork", "socket.connect", "socket.bind"), event

def program():
    ff.SprayFanout("numbers", worker={ECHO!r}, to=ff.Reducer("join", ff.All(), {TOTAL!r}))

sys.addaudithook(refuse)
with memory_stack(program) as stack:
    stack.send("numbers", [1, 2])
    stack.wait()
    assert len(stack.handled("join.handler")) == 1
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    assert not list(tmp_path.rglob("*.zip"))


def test_a_file_that_a_project_uploads_is_found_from_any_folder(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b")
    (tmp_path / "uploading.py").write_text(
        "import pulumi, pulumi_aws as aws\n"
        "bucket = aws.s3.Bucket('seeds', bucket='seeds')\n"
        "aws.s3.BucketObjectv2('rows', bucket=bucket.id, source=pulumi.FileAsset('rows.csv'))\n"
    )
    with memory_stack(tmp_path / "uploading.py") as stack:
        assert stack.client("s3").get_object(Bucket="seeds", Key="rows")["Body"].read() == b"a,b"


@pytest.mark.parametrize("is_dual_stack", [False, True])
@pytest.mark.parametrize("region", ["eu-west-1", "cn-north-1", "us-gov-west-1", "eusc-de-east-1"])
def test_a_call_to_any_of_awss_partitions_is_answered_from_memory(
    monkeypatch, region, is_dual_stack
):
    # No request can leave this test: where botocore would send one, the test fails instead.
    monkeypatch.setattr(Endpoint, "_send", lambda _, request: pytest.fail(request.url))
    config = Config(use_dualstack_endpoint=is_dual_stack, ignore_configured_endpoint_urls=True)
    sqs = boto3.Session("testing", "testing", region_name=region).client("sqs", config=config)
    with answered_by(lambda *call: {"QueueUrls": ["from memory"]}):
        assert sqs.list_queues()["QueueUrls"] == ["from memory"]
