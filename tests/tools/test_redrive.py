import signal
import time
from collections import Counter

import pytest

import pulumi_fanfold as ff
from fanfold.contract.storage import PAYLOADS
from fanfold_tools import local_stack
from fanfold_tools.operations.queue_reading import Reading, depth
from support import letters, sink, take, work
from tools.command import Shell
from tools.letters import plant_letters


def program():
    out = sink("out")
    ff.BufferedWorker("jobs", work("obey"), retries=0, to=out)
    ff.BufferedWorker("fifo", work("obey"), fifo=True, retries=0, to=out)
    ff.ComposablePipeline("steps", {"a": work("obey"), "b": work("obey")}, retries=0)


@pytest.fixture(scope="module")
def shared():
    with local_stack(program) as stack:
        yield stack


@pytest.fixture
def stack(shared):
    yield shared
    shared.wait()
    for manifest in shared.manifests.values():
        for queue in manifest.dead_letter_queues.values():
            shared.client("sqs").purge_queue(QueueUrl=queue.url)


@pytest.fixture
def aws(tmp_path, stack):
    return Shell(tmp_path, stack)


def dlq(stack, name="jobs"):
    return stack.manifest(name).dead_letter_queues["worker"].url


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT])
def test_a_redrive_that_is_killed_midway_loses_nothing(aws, stack, end):
    plant_letters(stack, range(200))
    with aws.start("dlq", "redrive") as redrive:
        while redrive.poll() is None and stack.count_dead_letters("jobs") > 190:
            time.sleep(0.005)
        redrive.send_signal(end)
    left = stack.count_dead_letters("jobs")
    assert 0 < left <= 190

    assert aws.json("dlq", "redrive") == {"sent": left}

    runs = Counter(take(stack, "out"))
    assert sorted(runs) == list(range(200))
    # The one that was accepted but not yet deleted may go twice.
    assert runs.total() <= 201
    assert stack.count_dead_letters() == 0


def test_a_letter_that_another_reader_lets_go_just_after_the_last_poll_is_read(stack, monkeypatch):
    plant_letters(stack, [1])
    sqs, url = stack.client("sqs"), dlq(stack)
    hidden = sqs.receive_message(QueueUrl=url, VisibilityTimeout=600)["Messages"]
    release = Reading._release

    def let_go_too(reading):
        release(reading)
        while hidden and reading._url == url:
            receipt = hidden.pop()["ReceiptHandle"]
            sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=receipt, VisibilityTimeout=0)

    monkeypatch.setattr(Reading, "_release", let_go_too)
    assert [letter.payload for letter in stack.dead_letters()] == [1]


def test_a_letter_that_is_not_accepted_stays(aws, stack):
    plant_letters(stack, [1, "x" * 2000])
    sqs, url = stack.client("sqs"), stack.manifest("jobs").entry.url
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"MaximumMessageSize": "1024"})
    error = aws.error("dlq", "redrive")
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"MaximumMessageSize": str(2**20)})

    assert "1 were sent again. 1 were not accepted" in error
    assert take(stack, "out") == [1]
    assert [letter.payload for letter in stack.dead_letters()] == ["x" * 2000]


def test_filters_pick_their_letters_and_reading_leaves_all_of_them_visible(aws, stack):
    for chain, step in ("x", "a"), ("x", "b"), ("y", "b"):
        stack.send("steps", {"do": "fail"}, chain=chain, steps=[step])
    for _ in range(25):
        stack.send("jobs", {"do": "fail"}, chain="y")
    stack.wait()

    def listed(*filters):
        return {each["function"]: each["count"] for each in aws.json("dlq", "list", *filters)}

    def visible():
        urls = [q.url for m in stack.manifests.values() for q in m.dead_letter_queues.values()]
        return sum(depth(stack.client("sqs"), url).waiting for url in urls)

    assert listed() == {"worker": 25, "b": 2, "a": 1}
    assert listed("steps", "--chain", "y") == {"b": 1}
    assert listed("--function", "steps.a") == {"a": 1}
    assert visible() == 28
    for words in ["status"], ["dlq", "show", "--limit", "2"], ["dlq", "redrive", "--dry-run"]:
        aws(*words)
        assert visible() == 28

    before = {letter.letter_id for letter in stack.dead_letters()}
    assert aws.json("dlq", "redrive", "--chain", "x", "--function", "b") == {"sent": 1}
    [again] = [letter for letter in letters(stack) if letter.letter_id not in before]
    assert (again.chain, again.function, visible()) == ("x", "b", 28)


def test_a_fifo_groups_letters_that_sqs_hides_are_counted_and_all_go_back_in_order(aws, stack):
    for n in range(25):
        ids = {"MessageGroupId": "one", "MessageDeduplicationId": str(n)}
        stack.client("sqs").send_message(QueueUrl=dlq(stack, "fifo"), MessageBody=str(n), **ids)

    assert "About 15 more" in aws("dlq", "list").stderr
    assert aws.json("dlq", "redrive") == {"sent": 25}
    assert take(stack, "out") == list(range(25))


def test_a_payload_that_has_gone_from_its_bucket_does_not_hide_the_others(aws, stack):
    plant_letters(stack, ["x" * 300_000, 2])
    s3, bucket = stack.client("s3"), stack.manifest("jobs").bucket
    [stored] = s3.list_objects_v2(Bucket=bucket, Prefix=PAYLOADS)["Contents"]
    s3.delete_object(Bucket=bucket, Key=stored["Key"])

    shown = aws.json("dlq", "show")

    assert sorted(each.get("payload", 0) for each in shown) == [0, 2]
    assert "cannot be read" in aws("dlq", "show").stdout
