"""Runs one function in this process, as Lambda would: `sandbox.py cold|warm|bare event.json`."""

import json
import os
import sys
import time
from types import SimpleNamespace

WARM_INVOCATIONS = 1000
CONTEXT = SimpleNamespace(aws_request_id="request", get_remaining_time_in_millis=lambda: 900_000)


class Silent:
    """A client that answers at once."""

    def __getattr__(self, operation: str) -> object:
        return lambda **request: {}


def cpu_seconds() -> float:
    """With those of the handler's process, which is still running. This needs Linux."""
    seconds = time.process_time()
    with open(f"/proc/self/task/{os.getpid()}/children") as children:
        for pid in children.read().split():
            with open(f"/proc/{pid}/schedstat") as times:
                seconds += int(times.read().split()[0]) / 1e9
    return seconds


def main(mode: str, path: str) -> float:
    with open(path) as file:
        case = json.load(file)
    event, started = json.dumps(case["event"]), cpu_seconds()
    if mode == "bare":
        import boto3

        service, operation, request = case["call"]
        getattr(boto3.client(service), operation)(**request)
        return cpu_seconds() - started

    sys.path.insert(0, case["code"])
    from fanfold import main
    from fanfold.aws import cloud

    def invoke() -> None:
        answer = main.handle(json.loads(event), CONTEXT)
        if answer and answer["batchItemFailures"]:
            raise RuntimeError(f"Items failed: {answer}")

    if mode == "cold":
        invoke()
        return cpu_seconds() - started

    cloud.Cloud.client = lambda *_: Silent()  # type: ignore[method-assign]
    invoke()
    started = cpu_seconds()
    for _ in range(WARM_INVOCATIONS):
        invoke()
    return (cpu_seconds() - started) / WARM_INVOCATIONS


if __name__ == "__main__":
    print("\nSECONDS", main(*sys.argv[1:]), flush=True)
