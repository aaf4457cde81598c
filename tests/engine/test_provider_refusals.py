"""The provider refuses these faults in a preview, so tests/deploy_check need not look for them.

The engine stops at the first, so these tests make a preview's two calls themselves.
"""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from pulumi.runtime.proto import provider_pb2 as rpc
from pulumi.runtime.proto.provider_pb2_grpc import ResourceProviderStub

from aws_adapter.bridge import GRPC_OPTIONS
from aws_adapter.resource import struct
from engine.harness import REGION, TOOLS, engine_in

FUNCTION, QUEUE = "aws:lambda/function:Function", "aws:sqs/queue:Queue"
TABLE = "aws:dynamodb/table:Table"
SOUND = {
    FUNCTION: {
        "role": "arn:aws:iam::123456789012:role/worker",
        "runtime": "python3.13",
        "handler": "main.run",
        "s3Bucket": "code",
        "s3Key": "code.zip",
    },
    QUEUE: {},
    TABLE: {
        "billingMode": "PAY_PER_REQUEST",
        "hashKey": "id",
        "attributes": [{"name": "id", "type": "S"}],
    },
}
PLANTED = [
    (FUNCTION, {"memorySize": "large"}, "memory_?[sS]ize"),
    (FUNCTION, {"ephemeralStorage": {"megabytes": 1}}, "ephemeralStorage.megabytes"),
    (FUNCTION, {"role": None}, "role"),
    (FUNCTION, {"timeout": 901}, "timeout to be in the range"),
    (QUEUE, {"visibilityTimeoutSeconds": 43_201}, "visibility_timeout_seconds to be in"),
    (QUEUE, {"messageRetentionSeconds": 59}, "message_retention_seconds to be in"),
    (QUEUE, {"maxMessageSize": 2**20 + 1}, "max_message_size to be in"),
    (TABLE, {"hashKey": "other"}, "all attributes must be indexed"),
    (TABLE, {"rangeKey": "other"}, "all indexes must match a defined attribute"),
    (FUNCTION, {"memorySize": 64}, "memory_size to be in the range"),
    (FUNCTION, {"runtime": "python3.99"}, "runtime to be one of"),
    (FUNCTION, {"role": "not-an-arn"}, "invalid ARN"),
]


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    # The bridge wants an engine to send its logs to.
    logs = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{logs.add_insecure_port('127.0.0.1:0')}"
    logs.start()
    with (
        engine_in(tmp_path_factory.mktemp("refusals")) as engine,
        subprocess.Popen(
            [TOOLS / "bin" / "pulumi-resource-aws", address],
            env=os.environ | engine.environment,
            stdout=subprocess.PIPE,
        ) as process,
    ):
        try:
            port = int(process.stdout.readline())
            stub = ResourceProviderStub(grpc.insecure_channel(f"127.0.0.1:{port}", GRPC_OPTIONS))
            stub.Configure(rpc.ConfigureRequest(args=struct({"region": REGION})))
            yield stub
        finally:
            process.terminate()
            logs.stop(None)


def refusal(provider, type_, inputs):
    about = {"urn": f"urn:pulumi:dev::test::{type_}::one", "type": type_, "name": "one"}
    try:
        checked = provider.Check(rpc.CheckRequest(**about, news=struct(inputs)))
        if not checked.failures:
            provider.Create(rpc.CreateRequest(**about, properties=checked.inputs, preview=True))
    except grpc.RpcError as error:
        return error.details()
    return " ".join(f"{each.property}: {each.reason}" for each in checked.failures)


@pytest.mark.parametrize(("type_", "fault", "reason"), PLANTED)
def test_a_planted_fault_is_refused(provider, type_, fault, reason):
    assert refusal(provider, type_, SOUND[type_]) == ""
    assert re.search(reason, refusal(provider, type_, SOUND[type_] | fault))
