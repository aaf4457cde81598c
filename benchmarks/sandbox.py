"""Runs one function in this process, as Lambda would: `sandbox.py cold|warm|bare event.json`."""

import json
import os
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

WARM_INVOCATIONS = 1000
CONTEXT = SimpleNamespace(aws_request_id="request", get_remaining_time_in_millis=lambda: 900_000)


class Silent:
    """A client that answers at once."""

    def __getattr__(self, operation: str) -> object:
        return lambda **request: {}


def cpu_since(started: float) -> float:
    """CPU seconds, with those of the handler's process, which ends when its pipe closes."""
    own = time.process_time() - started
    os.closerange(3, 256)
    with suppress(ChildProcessError):
        usage = os.wait3(0)[2]
        return own + usage.ru_utime + usage.ru_stime
    return own


def main(mode: str, path: str) -> float:
    with open(path) as file:
        case = json.load(file)
    event, started = json.dumps(case["event"]), time.process_time()
    if mode == "bare":
        import boto3

        service, operation, request = case["call"]
        getattr(boto3.client(service), operation)(**request)
        return cpu_since(started)

    sys.path.insert(0, case["code"])
    from fanfold import main
    from fanfold.aws import cloud

    def invoke() -> None:
        answer = main.handle(json.loads(event), CONTEXT)
        if answer and answer["batchItemFailures"]:
            raise RuntimeError(f"Items failed: {answer}")

    if mode == "cold":
        invoke()
        return cpu_since(started)

    cloud.Cloud.client = lambda *_: Silent()  # type: ignore[method-assign]
    invoke()
    started = time.process_time()
    for _ in range(WARM_INVOCATIONS):
        invoke()
    return cpu_since(started) / WARM_INVOCATIONS


if __name__ == "__main__":
    print("\nSECONDS", main(*sys.argv[1:]), flush=True)
    os._exit(0)  # its files are closed already
