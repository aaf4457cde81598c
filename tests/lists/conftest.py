from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack, memory_stack

WORK = Path(__file__).parent / "app" / "work"


def program():
    out, notices = aws.sqs.Queue("out"), aws.sqs.Queue("notices")
    uploads = aws.s3.Bucket("uploads", bucket="uploads")
    archive = aws.s3.Bucket("archive", bucket="archive")
    aws.s3.Bucket("private", bucket="private")
    aws.s3.BucketVersioning(
        "archive", bucket=archive.id, versioning_configuration={"status": "Enabled"}
    )
    aws.s3.BucketNotification("uploads", bucket=uploads.id, eventbridge=True)
    pulumi.export("out", out.url)
    pulumi.export("notices", notices.url)

    same, listed = f"{WORK}.same", f"{WORK}.listed"
    gather = ff.Reducer("gather", ff.All(), listed, to=out)
    ff.SprayFanout(
        "rows",
        load=ff.Rows(grants=[ff.read(archive)]),
        worker=same,
        triggers=[ff.Bucket(uploads, prefix="fanout/"), ff.Queue(notices)],
        to=gather,
    )
    ff.LoopingStateMachine(
        "loop",
        same,
        load=ff.Rows("csv", ";", "cp1252", ["größe", "n"]),
        finish=listed,
        triggers=[ff.Bucket("arn:aws:s3:::uploads", prefix="loop/")],
        to=out,
    )
    ff.SprayFanout("objects", load=ff.Objects(archive), to=gather)
    ff.SprayFanout("plain", to=gather)


@pytest.fixture(scope="package")
def local():
    with local_stack(program) as stack:
        yield stack


@pytest.fixture
def memory():
    with memory_stack(program) as stack:
        yield stack


@pytest.fixture(params=["local", "memory"])
def stack(request):
    return request.getfixturevalue(request.param)
