"""One warm copy of a function: fanfold's real runtime, with a chance of a fault at every call."""

import pickle
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fanfold.contract.message import Message
from fanfold.entries import start
from fanfold.execution import importer
from fanfold.execution.host import Host, users_frames
from fanfold.execution.runtime import Runtime
from fanfold_tools.memory.backbone import Backbone
from fanfold_tools.memory.blueprint import Function, Json
from fanfold_tools.memory.client import Client
from fanfold_tools.memory.errors import Abort, AwsError, Crash
from fanfold_tools.memory.event_loop import VirtualLoop
from fanfold_tools.memory.surroundings import Tenant
from fanfold_tools.memory.world import World

_T = TypeVar("_T")
_ROW_WRITES = ("put_item", "update_item", "delete_item")
EXITED, TIMED_OUT = "Runtime.ExitError", "Sandbox.Timedout"


@dataclass
class LambdaContext:
    aws_request_id: str
    function_name: str
    invoked_function_arn: str
    memory_limit_in_mb: str
    log_group_name: str
    _world: World
    _deadline: float
    log_stream_name: str = "memory"
    function_version: str = "$LATEST"
    identity: None = None
    client_context: None = None
    tenant_id: None = None

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - self._world.now) * 1000)


class InProcessHost(Host):
    """Runs the user's code in the test's own process and thread. Only an `await` times out."""

    isolates = False

    def __init__(self, sandbox: "Sandbox") -> None:
        self.sandbox = sandbox
        self._loop: VirtualLoop | None = None
        self._deadline = 0.0

    def load(self, source: Sequence[str]) -> Callable[..., Any]:
        if stand_in := self.sandbox.account.handlers:
            return stand_in(self.sandbox.function)
        return self.run(lambda: importer.load(source, str(self.sandbox.function.root.parent)), 0)

    def run(self, call: Callable[[], _T], seconds: float) -> _T:
        self._deadline = self.sandbox.now() + seconds
        self._take_the_loop()
        try:
            return self.sandbox.without_pause(call)
        except Exception as error:
            _end_the_test_if_asked(error)
            raise

    def event_loop(self) -> VirtualLoop:
        self._loop = self.sandbox.account.surroundings.loop_of(self.sandbox)
        self._take_the_loop()
        return self._loop

    def _take_the_loop(self) -> None:
        if self._loop:
            self._loop.sandbox, self._loop.deadline = self.sandbox, self._deadline

    def completed(self, message: Message) -> None:
        handled = self.sandbox.account.handled[self.sandbox.function.arn]
        handled.append(pickle.dumps(message.payload))

    def raised(self, message: Message, error: BaseException) -> None:
        _end_the_test_if_asked(error)
        kept = traceback.TracebackException(type(error), error, users_frames(error), compact=True)
        self.sandbox.account.errors[str(self.sandbox.function), message.id] = kept


def _end_the_test_if_asked(error: BaseException) -> None:
    """Quitting the debugger ends the test. Under pytest, that raises pytest's `Exit`."""
    if isinstance(error, BdbQuit) or type(error).__module__ == "_pytest.outcomes":
        raise Abort(error) from None


class Sandbox(Tenant):
    host_class = InProcessHost

    def __init__(self, account: Backbone, function: Function) -> None:
        self.account, self.function = account, function
        self.world, self.faults, self.sizes = account.world, account.faults, account.sizes
        self.request_id = ""
        self.idle_since = 0.0
        self.stalled = 0.0  # the seconds by which faults have held up its calls
        self._handle: Callable[[Any, Any], Any] | None = None
        self._clients = {}
        self._crash = ""  # why the process ended
        self._deadline = self._latency = 0.0
        self._owed: float | None = None  # while the user's code runs, the time that it has taken

    def __str__(self) -> str:
        return f"{self.function}[{self.request_id[:4]}]"

    def invoke(self, event: Any, request_id: str) -> Any:
        function, world = self.function, self.world
        self.request_id, self._deadline = request_id, world.now + function.timeout
        # Some invocations are far slower than others, so that one can overtake another.
        self._latency = world.latency and world.latency * world.random.choice((0.1, 1, 1, 10))
        if self._handle is None:
            self._handle = start(Runtime(function.wiring, self, self.host_class(self)))
        context = LambdaContext(
            request_id,
            function.name,
            function.arn,
            str(function.memory),
            f"/aws/lambda/{function.name}",
            world,
            self._deadline,
        )
        answer = self._handle(event, context)
        if self._crash:  # a thread or a task of the handler's met the crash, and kept it
            raise Crash(self._crash)
        if self.faults.strikes("crash after", function):
            self.crash(EXITED)
        return answer

    def without_pause(self, call: Callable[[], _T]) -> _T:
        """Run the user's code. The time that it takes passes only once it has returned.

        Another invocation that ran in the middle would change the environment under it, and
        would confuse its event loop, its threads, a debugger and coverage.
        """
        if self._owed is not None:
            return call()
        self.account.surroundings.enter(self, partial(self.account.call, self.function))
        self._owed = 0
        try:
            return call()
        finally:
            owed, self._owed = self._owed, None
            self.account.surroundings.running = None
            if owed and not self._crash:
                self.sleep(owed)

    def crash(self, cause: str) -> None:
        self._crash = cause
        raise Crash(cause)

    def now(self) -> float:
        return self.world.now + (self._owed or 0)

    def sleep(self, seconds: float) -> None:
        if self._owed is not None:
            self._owed += seconds
            return
        remaining = self._deadline - self.world.now
        self.world.sleep(min(seconds, remaining))
        if seconds >= remaining:
            self.crash(TIMED_OUT)

    def chance(self) -> float:
        return self.world.random.random()

    def token(self) -> str:
        return self.world.token()

    def log(self, line: str) -> None:
        if not self._crash:
            self.account.logs.write(self.function, line)

    def client(self, service: str, region: str = "") -> Any:
        if (service, region) not in self._clients:
            own_region = self.function.arn.split(":")[3]
            self._clients[service, region] = Client(self.call, service, region or own_region)
        return self._clients[service, region]

    def call(self, service: str, operation: str, request: Json, weight: float = 1) -> Any:
        """:param weight: Multiplies the chance of a crash."""
        function, strikes = self.function, self.faults.strikes
        if self._crash:  # Python runs `finally` blocks, but a dead process would not
            raise Crash(self._crash)
        if not (self._latency or self.faults.rates):
            return self.account.call(function, service, operation, request)
        self._travel()
        if strikes("crash before", function, weight):
            self.crash(EXITED)
        if strikes("throttle", function):
            raise AwsError("ThrottlingException")
        if operation in _ROW_WRITES and strikes("conflict", function):
            raise AwsError("TransactionConflictException")
        try:
            answer = self.account.call(function, service, operation, request)
            # botocore tries again when an answer is lost. A transaction's token makes that safe.
            if operation != "transact_write_items" and strikes("repeated call"):
                self._travel()
                answer = self.account.call(function, service, operation, request)
        except AwsError as error:
            self.world.note(self, "gets", error)
            self._travel_back(weight)
            raise
        self._travel_back(weight)
        return answer

    def _travel_back(self, weight: float) -> None:
        if self.faults.strikes("crash after", self.function, weight):
            self.crash(EXITED)
        if self.faults.strikes("lost answer", self.function):
            raise AwsError("RequestTimeout") from None

    def _travel(self) -> None:
        random = self.world.random
        seconds, stall = self._latency * random.random(), 0.0
        if self.faults.strikes("slow call"):
            stall += random.random() * 3
        if self.faults.strikes("out of time", self.function):
            stall += max(0, self._deadline - self.now() - random.uniform(-5, 40))
        times_out = self.now() + seconds + stall >= self._deadline  # slow calls can add up to this
        if stall or times_out:
            self.faults.charge(self.function, int(times_out), stall)
        self.stalled += stall
        self.sleep(seconds + stall)
