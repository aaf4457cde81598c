"""Started by the engine. The arguments are the folder of the tools, and the engine's address."""

import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from pulumi.runtime.proto import provider_pb2_grpc

from aws_adapter.bridge import GRPC_OPTIONS, Bridge
from aws_adapter.provider import Provider

# Most calls only sleep, while the provider waits for AWS to settle.
MAX_CALLS = 1024


def serve(bridge: Bridge) -> None:
    engine = os.getppid()
    server = grpc.server(ThreadPoolExecutor(MAX_CALLS), options=GRPC_OPTIONS)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(Provider(bridge), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    while os.getppid() == engine:
        time.sleep(0.2)


def main() -> None:
    # The Terraform provider outlives the bridge, so all three share a group and end together.
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="aws-adapter-") as folder:
            serve(Bridge(Path(sys.argv[1]), sys.argv[-1], Path(folder)))
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


main()
