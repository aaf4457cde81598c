"""`ff.Bucket` passes over no file in silence."""

import json
from functools import partial
from unittest.mock import patch

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack, memory_stack
from fanfold_tools.local.mocks import mock_program
from fanfold_tools.memory.errors import AwsError
from lists.conftest import WORK
from support import take
from tools.command import Shell

SAME = f"{WORK}.same"
KEYS = ["a.csv", "MAY.CSV", "b.Csv", "c.txt", "in/d.csv", "in/E.CSV", "IN/f.csv", "in/g.txt"]
KEYS += ['in/"h" é+.cSv', "in/i.tsv", "in/j.TSV"]


def notify(bucket, eventbridge=True):
    aws.s3.BucketNotification("events", bucket=bucket, eventbridge=eventbridge)


def watching(**triggers):
    bucket = aws.s3.Bucket("uploads", bucket="uploads")
    notify(bucket.id)
    for name, options in triggers.items():
        pulumi.export(name, (out := aws.sqs.Queue(name)).url)
        ff.BufferedWorker(name, SAME, to=out, triggers=[ff.Bucket(bucket, *e) for e in options])


def upload(stack, keys):
    for key in keys:
        stack.client("s3").put_object(Bucket="uploads", Key=key, Body=b"x")


def started(stack, name):
    return sorted(each["key"] for each in take(stack, name))


@pytest.mark.parametrize("start", [memory_stack, local_stack])
def test_a_suffix_ignores_case_and_two_spellings_of_it_start_work_once(start):
    triggers = {
        "ending": [("", ".csv")],
        "twice": [("", ".csv"), ("", ".CSV")],
        "folder": [("in/", ".csv"), ("in/", ".CSV")],
    }
    with start(partial(watching, **triggers)) as stack:
        upload(stack, KEYS)
        inside = ['in/"h" é+.cSv', "in/E.CSV", "in/d.csv"]
        every = ["IN/f.csv", "MAY.CSV", "a.csv", "b.Csv", *inside]
        assert started(stack, "ending") == started(stack, "twice") == every
        assert started(stack, "folder") == inside


def test_a_suffix_is_only_text():
    suffix = ' <É>"\\+%41*.Parquet'
    with memory_stack(partial(watching, w=[("in/", suffix)])) as stack:
        upload(stack, [wanted := f"in/a{suffix.swapcase()}", "in/a.parquet"])
        assert started(stack, "w") == [wanted]


def test_an_event_that_carries_its_suffix_has_a_format_that_the_last_release_refuses():
    with memory_stack(partial(watching, w=[("in/", ".csv")])) as stack:
        stack.cli("pause", "w")
        upload(stack, ["in/a.csv", "in/b.tsv"])
        stack.wait()
        url = stack.manifest("w").queues["worker"].url
        queued = stack.client("sqs").receive_message(QueueUrl=url, MaxNumberOfMessages=10)
        assert [json.loads(each["Body"])["_fanfold"]["v"] for each in queued["Messages"]] == [3, 3]

        stack.advance("20d")
        stack.cli("unpause", "w")
        stack.advance("1h")
        assert (started(stack, "w"), stack.dead_letters()) == (["in/a.csv"], [])


@pytest.mark.parametrize("wait", ["1m", "1d"])
def test_a_redrive_of_what_eventbridge_could_not_deliver_starts_no_other_file(wait):
    with memory_stack(partial(watching, w=[("in/", ".csv")])) as stack:
        deliver, queue = stack.account.deliver, stack.manifest("w").entry.arn

        def refusing(arn, body, **more):
            if arn == queue:
                raise AwsError("AccessDenied")
            deliver(arn, body, **more)

        with patch.object(stack.account, "deliver", refusing):
            upload(stack, ["in/a.CSV", "in/b.tsv"])
            stack.advance(wait)
        assert len(stack.dead_letters()) == 2

        stack.redrive()
        assert (started(stack, "w"), stack.dead_letters()) == (["in/a.CSV"], [])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([("", ".csv"), ("", ".CSV")], ("", ".csv")),
        ([("", ".csv"), ("", ".CSV")], ("", ".CSV")),
        ([("in/", ".csv"), ("in/", ".CSV")], ("in/", ".csv")),
        ([("in/", ".csv"), ("in/", ".CSV")], ("in/", ".CSV")),
        ([("", ".csv")], ("in/", ".csv")),
        ([("in/", ".csv")], ("", ".csv")),
        ([("in/", ".csv")], ("in", "csv")),
    ],
)
def test_an_edit_misses_no_file_that_both_filters_match_and_starts_no_other(before, after):
    with memory_stack(partial(watching, w=before)) as stack:
        keys = []
        for step, _ in enumerate(stack.updating(partial(watching, w=[after]))):
            keys += [f"in/{step}.csv", f"in/{step}.Csv"]
            upload(stack, [*keys[-2:], f"in/{step}.tsv"])
            stack.wait()
        assert keys and set(started(stack, "w")) == set(keys)


def program_with(before=lambda bucket: None, after=lambda bucket: None):
    def program():
        before(bucket := aws.s3.Bucket("uploads", bucket="uploads"))
        ff.BufferedWorker("w", SAME, triggers=[ff.Bucket(bucket)])
        after(bucket)

    return program


@pytest.mark.parametrize("preview", [True, False])
@pytest.mark.parametrize(
    "declare",
    [
        lambda bucket: None,
        lambda bucket: notify(bucket.id, eventbridge=None),
        lambda bucket: notify(bucket.id, eventbridge=pulumi.Output.from_input(False)),
        lambda bucket: notify(aws.s3.Bucket("other").id),
    ],
)
def test_the_programs_own_bucket_must_send_events(declare, preview):
    with pytest.raises(ValueError, match=r"w: the bucket 'uploads' sends no .*BucketNotification"):
        mock_program(program_with(declare), preview=preview)


@pytest.mark.parametrize("preview", [True, False])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "declare",
    [
        lambda bucket: notify(bucket.id),
        lambda bucket: notify("uploads"),
        lambda bucket: aws.s3.BucketNotification(
            "events", aws.s3.BucketNotificationArgs(bucket=bucket.bucket, eventbridge=True)
        ),
        lambda bucket: aws.s3.BucketNotification("events", None, bucket.id, True),
    ],
)
def test_a_notification_counts_wherever_and_however_it_is_declared(declare, when, preview):
    run = mock_program(program_with(**{when: declare}), preview=preview)
    assert len(run.of_type("EventRule")) == 1


def test_a_bucket_that_is_looked_up_is_left_to_its_owner():
    def program():
        ff.BufferedWorker("w", SAME, triggers=[ff.Bucket(aws.s3.Bucket.get("b", "theirs"))])

    assert len(mock_program(program).of_type("EventRule")) == 1


def test_status_names_a_bucket_that_sends_no_events(tmp_path):
    def program():
        aws.s3.Bucket("quiet", bucket="quiet")
        notify(aws.s3.Bucket("loud", bucket="loud").id)
        ff.BufferedWorker("w", SAME, triggers=[ff.Bucket(e) for e in ("quiet", "loud", "absent")])

    with local_stack(program) as stack:
        fanfold = Shell(tmp_path, aws=stack)
        found = fanfold.json("status")["silent_buckets"]
        shown = fanfold("status")

    assert {each["bucket"]: each["error"] for each in found} == {
        "quiet": "",
        "absent": "NoSuchBucket",
    }
    assert "w: the bucket quiet sends no events" in shown.stdout
    assert "absent sends events (NoSuchBucket)" in shown.stderr
