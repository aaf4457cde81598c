"""Installs a real boto3, with this machine's own pip and uv settings."""

from bundling.projects import run, write

PUT = """
import os, types, botocore
from botocore.awsrequest import AWSResponse
from fanfold.aws.cloud import Cloud

os.environ.update(
    AWS_ENDPOINT_URL="http://127.0.0.1:9", AWS_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="x", AWS_SECRET_ACCESS_KEY="x",
)
sent = []

def answer(request, **_):
    is_signed = b"if-none-match" in request.headers["Authorization"]
    sent.append([request.headers.get("If-None-Match", b"").decode(), is_signed])
    return AWSResponse(request.url, 200, {}, types.SimpleNamespace(stream=lambda: [b""]))

s3 = Cloud().client("s3")
s3.meta.events.register("before-send.s3", answer)
s3.put_object(Bucket="bucket", Key="a", Body=b"", IfNoneMatch="*")
s3.put_object(Bucket="bucket", Key="a", Body=b"")
print(json.dumps([botocore.__version__, *sent]))
"""


def test_the_runtime_writes_conditionally_with_the_users_old_boto3(tmp_path):
    pins = "boto3==1.34.162\nbotocore==1.34.162\n"
    write(tmp_path, {"app/job.py": "def run(event): ...", "app/requirements.txt": pins})
    assert run(f"{tmp_path}/app/job.run", PUT) == ["1.34.162", ["*", True], ["", False]]
