"""Only what a handler raises, returns or edits steers its message. Text and payloads do not."""

import json

import pulumi
import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from features.operating import Breakable, errors
from features.places import HANDLER, NAME, ON_ERROR, PASSING, PLACES, given, order, trial

LOOKALIKES = [
    {"Type": "Notification", "Message": "hi", "MessageId": "m1"},
    {"Records": [{"Sns": {"Message": "hi", "MessageId": "m1"}}]},
    {"requestContext": {"functionArn": "a:b:c:d:e:f:g", "requestId": "r"}, "requestPayload": 1},
    {"_fanfold_failure": {"errorType": "KeyError", "errorMessage": "made up"}},
]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("fields", LOOKALIKES, ids=lambda fields: next(iter(fields)))
def test_a_payload_that_looks_like_an_envelope_is_data(place, fields):
    seen, payload = [], order(**fields)

    def handler(event):
        seen.append(given(event))
        raise ConnectionError

    def on_error(report):
        is_list = "load" in place
        return fanfold.Fallback([payload] if is_list else payload)

    with trial(place, handler, on_error) as run:
        results = run.send(payload).results
        assert (seen, run.errors) == ([payload] * 3, [])
        assert results in ([payload], [[payload]])


def test_such_a_payload_is_read_whole_from_a_letter_that_sqs_moved(operate):
    stack = operate(lambda: ff.BufferedWorker(NAME, HANDLER))
    name = stack.manifest(NAME).functions["worker"].name
    stack.client("lambda").put_function_concurrency(
        FunctionName=name, ReservedConcurrentExecutions=0
    )
    stack.send(NAME, LOOKALIKES[2])
    stack.wait()
    assert [(each.function, each.payload) for each in stack.dead_letters()] == [
        ("worker", LOOKALIKES[2])
    ]


@pytest.mark.parametrize(
    "text", ["x [no retry]", "x [retry after 900 s]", "ThrottlingException", "ReusedId: x"]
)
def test_an_errors_text_steers_nothing(text):
    reports = []

    def handler(event):
        raise ValueError(text)

    def on_error(report):
        reports.append(report["cause"])
        raise ConnectionError(report["cause"])

    with trial("worker", handler, on_error) as run:
        started = run.stack.now
        [error] = run.send(order()).errors
        assert (run.stack.now - started).total_seconds() < 60
    assert reports == [text, text]
    assert error == f"ValueError: {text} (on_error failed too: ConnectionError: {text})"


def declining(operate, route):
    def program():
        steps = {"charge": HANDLER, "ship": PASSING, "release": PASSING}
        ff.ComposablePipeline("order", steps, on_error=ON_ERROR, to=aws.sqs.Queue("out"))

    def on_error(report):
        assert fanfold.current().route == ["ship", "release"]
        fanfold.current().route[:] = route
        return fanfold.Fallback(report["input"])

    stack = operate(program, Breakable(7), on_error)
    stack.send("order", 7)
    stack.wait()
    return stack


@pytest.mark.parametrize(("route", "released"), [(["release"], [7]), ([], [])])
def test_a_route_that_on_error_edits_is_followed(operate, route, released):
    stack = declining(operate, route)
    assert (stack.handled("order.ship"), stack.handled("order.release")) == ([], released)
    assert stack.received("out") == [7]


def test_a_route_that_on_error_gets_wrong_ships_nothing(operate):
    stack = declining(operate, ["relaese"])
    [letter] = stack.dead_letters()
    assert "Fail: broken" in letter.error and "'relaese'" in letter.error
    assert stack.handled("order.ship") == []


def test_a_corrected_letter_of_rows_reads_the_new_file(operate, tmp_path):
    def program():
        bucket = aws.s3.Bucket("up")
        aws.s3.BucketNotification("up", bucket=bucket.id, eventbridge=True)
        trigger = ff.Bucket(bucket, prefix="in/")
        ff.SprayFanout("rows", load=ff.Rows(), to=aws.sqs.Queue("out"), triggers=[trigger])
        pulumi.export("bucket", bucket.bucket)

    stack = operate(program)
    stack.account.handlers = None
    bucket, s3 = stack.outputs["bucket"], stack.client("s3")
    s3.put_object(Bucket=bucket, Key="in/may.csv", Body=b"a,b\n1,2,3\n")
    s3.put_object(Bucket=bucket, Key="mended/may.csv", Body=b"a,b\n1,2\n")
    stack.wait()
    corrected = tmp_path / "payload.json"
    corrected.write_text(json.dumps({"bucket": bucket, "key": "mended/may.csv"}))
    stack.cli("dlq", "redrive", "--id", stack.dead_letters()[0].id, "--payload", corrected)
    stack.wait()
    assert (stack.received("out"), errors(stack)) == ([{"a": "1", "b": "2"}], [])


def test_a_correction_that_a_saved_list_would_ignore_is_refused(operate, tmp_path):
    stack = operate(lambda: ff.SprayFanout(NAME, worker=PASSING))
    stack.account.sns.publish_batch = lambda *_, **request: {
        "Failed": [{"Id": "0", "Code": "InternalError", "SenderFault": False}]
    }
    stack.send(NAME, [1])
    stack.wait()
    corrected = tmp_path / "payload.json"
    corrected.write_text("[2]")
    [letter] = stack.dead_letters()
    said = stack.cli("dlq", "redrive", "--id", letter.id, "--payload", corrected, status=1)
    assert "would have no effect" in " ".join(said.stderr.split())
