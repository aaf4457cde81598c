"""Runs a handler in a child process, so that an item which hangs or crashes fails alone."""

import os
import pickle
import select
import signal
import sys
import traceback
from collections.abc import Callable
from io import BufferedWriter
from types import SimpleNamespace
from typing import IO, Any

from fanfold.contract.codec import dump_payload, loads
from fanfold.contract.errors import Drop, Failed, Refused, describe
from fanfold.contract.message import Message
from fanfold.execution.current import Handling
from fanfold.execution.runtime import Runtime

# What Lambda allows a function to start up in.
_IMPORT_SECONDS = 10


class Child:
    """One process serves item after item, and is replaced only when it dies or is killed."""

    _requests: BufferedWriter
    _answers: IO[bytes]

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pid = 0
        self._ready = False

    def call(self, message: Message, seconds: float) -> Any:
        # An idle child has nothing to say, unless it has died; that is not this item's fault.
        if self._pid and select.select([self._answers], [], [], 0)[0]:
            self._stop()
        if not self._pid:
            self._start()
        context = _portable(self._runtime.context)
        fields = message._replace(attributes=dict(message.attributes), task={}, failure={})
        try:
            if not self._ready:
                self._ready = self._receive(max(seconds, _IMPORT_SECONDS))
            pickle.dump((fields, context, self._runtime.cloud.now() + seconds), self._requests)
            self._requests.flush()
            outcome, text = self._receive(seconds)
        except TimeoutError:
            self._stop()
            raise TimeoutError(f"the handler timed out after {seconds:g} seconds") from None
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise Failed(
                f"Crash: the handler's process ended with status {self._stop()}; "
                "status -9 usually means that it ran out of memory"
            ) from None
        if outcome == "returned":
            return loads(text)
        raise {"dropped": Drop, "refused": Refused, "failed": Failed}[outcome](text)

    def _receive(self, seconds: float) -> Any:
        if not select.select([self._answers], [], [], seconds)[0]:
            raise TimeoutError
        return pickle.load(self._answers)

    def _start(self) -> None:
        requests, answers = os.pipe(), os.pipe()
        _flush_logs()
        self._ready = False
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(requests[1])
                os.close(answers[0])
                self._serve(os.fdopen(requests[0], "rb"), os.fdopen(answers[1], "wb"))
            finally:
                os._exit(0)
        os.close(requests[0])
        os.close(answers[1])
        self._requests = os.fdopen(requests[1], "wb")
        self._answers = os.fdopen(answers[0], "rb")

    def _stop(self) -> int:
        os.kill(self._pid, signal.SIGKILL)
        _, status = os.waitpid(self._pid, 0)
        self._pid = 0
        self._answers.close()
        # The raw file, because closing the buffer would write to the broken pipe.
        self._requests.raw.close()
        return os.waitstatus_to_exitcode(status)

    def _serve(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        runtime = self._runtime
        runtime.cloud.forget_clients()
        handler = runtime.handler
        answer: Any = True
        while True:
            _flush_logs()
            pickle.dump(answer, answers)
            answers.flush()
            message, fields, deadline = pickle.load(requests)
            context = _context(fields, deadline, runtime.cloud.now)
            try:
                with Handling(runtime, message):
                    result = handler(message.payload, context)
                answer = "returned", dump_payload(message.payload if result is None else result)
            except Drop:
                answer = "dropped", ""
            except Refused as error:
                answer = "refused", str(error)
            except (Exception, SystemExit) as error:
                # The frames only: an exception's text may quote the payload.
                traceback.print_tb(error.__traceback__)
                answer = "failed", describe(error)


def _flush_logs() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


_CONTEXT = (
    "aws_request_id",
    "function_name",
    "function_version",
    "invoked_function_arn",
    "memory_limit_in_mb",
    "log_group_name",
    "log_stream_name",
)


def _portable(context: Any) -> dict[str, Any]:
    fields = {name: getattr(context, name, None) for name in _CONTEXT}
    return {**fields, "trace": os.environ.get("_X_AMZN_TRACE_ID", "")}


def _context(fields: dict[str, Any], deadline: float, now: Callable[[], float]) -> Any:
    # Lambda sets this for each invocation, in the parent only.
    if trace := fields.pop("trace"):
        os.environ["_X_AMZN_TRACE_ID"] = trace
    return SimpleNamespace(
        **fields,
        identity=None,
        client_context=None,
        get_remaining_time_in_millis=lambda: max(0, int((deadline - now()) * 1000)),
    )
