"""A sandbox that traces each call, aims crashes at rare calls, and suspects every error."""

import json
import sys
import traceback
from contextlib import nullcontext

from fanfold.contract.errors import Failed, describe
from fanfold.contract.storage import RUN_ROWS
from fanfold.execution.host import OutOfTime
from fanfold.keeper.letters import _deal_with
from fanfold.keeper.paused import _copy_if_old
from fanfold_tools.memory.errors import Crash, Invalid
from fanfold_tools.memory.faults import delivering
from fanfold_tools.memory.sandbox import EXITED, InProcessHost, Sandbox
from simulation.script import Exit, Hang, Violation, require

# A call is named for the first caller outside these.
_PLUMBING = ("fanfold.aws.", "fanfold.transport.", "fanfold.gathered.pages", "fanfold_tools.")
_SENDS = ("send_message", "send_message_batch")


class HangingHost(InProcessHost):
    def run(self, call, seconds):
        try:
            return super().run(call, seconds)
        except Hang:
            self.sandbox.sleep(seconds)
            raise OutOfTime from None
        except Exit:
            raise Failed("Crash", "the handler's process ended") from None

    def raised(self, message, error):
        """No traceback is kept, since making one takes longer than the rest of an invocation."""


class WatchedSandbox(Sandbox):
    host_class = HangingHost

    @property
    def stalled_since_read(self):
        """For how long faults have held this invocation up since it last began to read a run."""
        return self.stalled - self._stalled_at_read

    def invoke(self, event, request_id):
        self.request_id, self._stalled_at_read = request_id, self.stalled
        self._received = []  # the batch that a keeper holds, each of which has used a delivery
        self.world.note(self, "starts")
        try:
            return super().invoke(event, request_id)
        except Exception as error:
            if not self.account.is_expected(describe(error).partition(":")[0]):
                raise Violation(f"unexpected error in {self}: {describe(error)}") from error
            raise

    def log(self, line):
        super().log(line)
        if '"_aws"' in line:
            for metric in json.loads(line)["_aws"]["CloudWatchMetrics"][0]["Metrics"]:
                self.account.metrics[metric["Name"]] += 1
        elif '"error"' in line:
            self.world.note(self, "logs", line)
            is_expected = self.account.is_expected(json.loads(line)["error"])
            require(is_expected, f"unexpected error: {line}")

    def call(self, service, operation, request):
        site, sites = _site(operation), self.account.sites
        # A call that is seldom made would otherwise seldom crash.
        weight = 0.5 if (site, "reached") in sites else 4
        sites.add((site, "reached"))
        if operation == "get_item" and request["Key"]["pk"]["S"].startswith(RUN_ROWS):
            self._stalled_at_read = self.stalled
        may_rewrite = operation in _SENDS and self.function.wiring.entry == "keeper"
        if may_rewrite and (original := _letter_being_rewritten()):
            for entry in request.get("Entries", [request]):
                self.account.originals[entry["MessageBody"]].add(original)
        if self.world.trace is not None:
            self.world.note(self, site, _brief(request))
        try:
            with delivering(self._received) if self._received else nullcontext():
                answer = super().call(service, operation, request, weight)
        except Invalid as error:
            raise Violation(f"AWS would refuse {site}: {error}") from error
        except Crash as crash:
            if str(crash) == EXITED:
                sites.add((site, self.faults.latest))
            raise
        if self.function.wiring.entry == "keeper" and "--queue-" in request.get("QueueUrl", ""):
            if operation == "receive_message":
                self._received = answer.get("Messages", [])
            elif operation == "delete_message_batch":
                self._received = []
        refused = [each for each in answer.get("Failed", ()) if each["SenderFault"]]
        if refused:
            raise Violation(f"AWS would refuse an entry of {site}: {refused}")
        return answer


def _site(operation):
    """Which part of the runtime is making the call."""
    frame = sys._getframe(2)
    while (module := frame.f_globals["__name__"]).startswith(_PLUMBING):
        frame = frame.f_back
    return f"{module}.{frame.f_code.co_name}:{frame.f_lineno} {operation}"


def _letter_being_rewritten():
    """SQS's id for the letter that a keeper is copying, or rewriting if it holds one message.

    A pack's items get letters of their own, and each of those is still to be explained.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_copied = frame.f_code is _copy_if_old.__code__
        is_rewritten = frame.f_code is _deal_with.__code__ and len(frame.f_locals["messages"]) == 1
        if is_copied or is_rewritten:
            return frame.f_locals["received"]["MessageId"]
    return None


def _brief(request):
    skipped = ("TableName", "Bucket", "ConsistentRead", "ExpressionAttributeNames", "ReceiptHandle")
    return " ".join(f"{value!s:.160}" for name, value in request.items() if name not in skipped)
