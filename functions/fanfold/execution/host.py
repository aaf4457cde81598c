"""Where the user's code runs. A test stack gives the runtime another, as it does for `Cloud`."""

import signal
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fanfold.contract.message import Message

_T = TypeVar("_T")


class _TimeIsUp(BaseException):
    """Not an Exception, which the handler might catch and carry on from."""


def _interrupt(*_: object) -> None:
    raise _TimeIsUp


class Host:
    # Whether a handler that shares its invocation with other items gets a child process.
    isolates = True

    def load(self, source: Sequence[str]) -> Callable[..., Any]:
        """Import the function that `Wiring.handler` names."""
        from fanfold.execution import importer

        return importer.load(source)

    def run(self, call: Callable[[], _T], seconds: float) -> _T:
        """Run some of the user's code, and raise TimeoutError if it outlasts `seconds`.

        All of the user's code passes through here, a generator's one item at a time.
        """
        signal.signal(signal.SIGALRM, _interrupt)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-6))
                return call()
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _TimeIsUp:
            raise TimeoutError(f"the handler timed out after {seconds:g} seconds") from None

    def completed(self, message: Message) -> None:
        """Hear that the handler has returned for this message's payload."""

    def raised(self, message: Message, error: BaseException) -> None:
        """Hear of the handler's error, in the process that raised it."""
        import traceback

        # Only the frames are logged, because an exception's text may quote the payload.
        traceback.print_tb(error.__traceback__)
