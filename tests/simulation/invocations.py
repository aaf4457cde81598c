"""Lambda: runs the real entries, with a chance of every fault at every AWS call."""

import io
import json
import sys
from functools import partial

from fanfold.aws.cloud import Cloud
from fanfold.contract.errors import describe
from fanfold.entries import start
from fanfold.execution.host import Host
from fanfold.execution.runtime import Runtime
from simulation.app import handlers
from simulation.world import AwsError, Violation, require

# Any other error is a bug, even if a retry would hide it.
_EXPECTED_ERRORS = {"AwsError", "NotAccepted", "Refused", "ScriptedError", "TimeoutError"}
_PLUMBING = ("table.py", "bucket.py", "pages.py", "sender.py", "runtime.py")


class Crash(BaseException):
    """The process is gone, so nothing in it can catch this."""


class Client:
    def __init__(self, call, service):
        self._call, self._service = call, service

    def __getattr__(self, operation):
        return partial(self._call, self._service, operation)


class Invocation(Cloud):
    """Both the runtime's view of the world and Lambda's context."""

    def __init__(self, aws, function, request_id):
        self.aws, self.world, self.function = aws, aws.world, function
        self.script, self.sizes = aws.script, aws.sizes
        self.aws_request_id = request_id
        self.function_name = function.arn.rpartition(":")[2]
        self._deadline = self.world.now + function.timeout
        # Some invocations are far slower than others, so that one can overtake another.
        self._latency = self.world.latency * self.world.random.choice((0.1, 1, 1, 10))

    def run(self, event):
        return start(Runtime(self.function.wiring, self, ScriptedHost(self)))(event, self)

    def get_remaining_time_in_millis(self):
        return int((self._deadline - self.world.now) * 1000)

    def now(self):
        return self.world.now

    def sleep(self, seconds):
        remaining = self._deadline - self.world.now
        self.world.sleep(min(seconds, remaining))
        if seconds >= remaining:
            raise Crash("Sandbox.Timedout")

    def chance(self):
        return self.world.random.random()

    def token(self):
        return self.world.token()

    def log(self, line):
        if '"_aws"' in line:
            [metric] = json.loads(line)["_aws"]["CloudWatchMetrics"][0]["Metrics"]
            self.aws.metrics[metric["Name"]] += 1
        elif '"error"' in line:
            self.world.note(self, "logs", line)
            require(
                _is_expected(self.world, json.loads(line)["error"]), f"unexpected error: {line}"
            )

    def client(self, service, region=""):
        return Client(self.call, service)

    def __str__(self):
        return f"{self.function}[{self.aws_request_id[:4]}]"

    def call(self, service, operation, **request):
        world, function, sites = self.world, self.function, self.aws.sites
        site = _site(operation)
        # A call that is seldom made would otherwise seldom crash.
        weight = 0.5 if (site, "reached") in sites else 4
        sites.add((site, "reached"))
        self._travel()
        if world.trace is not None:
            world.note(self, site, _brief(request))
        if world.fault("crash before", function, weight):
            sites.add((site, "crash before"))
            raise Crash("Runtime.ExitError")
        if world.fault("throttle", function):
            raise AwsError("ThrottlingException")
        is_row_write = operation in ("put_item", "update_item", "delete_item")
        if is_row_write and world.fault("conflict", function):
            raise AwsError("TransactionConflictException")
        try:
            answer = self.aws.call(function, service, operation, **request)
            # botocore tries again when an answer is lost. A transaction's token makes that safe.
            if operation != "transact_write_items" and world.fault("repeated call"):
                self._travel()
                answer = self.aws.call(function, service, operation, **request)
        except AwsError as error:
            world.note(self, "gets", error)
            answer = error
        if world.fault("crash after", function, weight):
            sites.add((site, "crash after"))
            raise Crash("Runtime.ExitError")
        if world.fault("lost answer", function):
            raise AwsError("RequestTimeout")
        if isinstance(answer, AwsError):
            raise answer
        return answer

    def _travel(self):
        world = self.world
        seconds = self._latency * world.random.random()
        if world.fault("slow call"):
            seconds += world.random.random() * 3
        if world.fault("out of time", self.function):
            seconds += max(0, self._deadline - world.now - world.random.uniform(-5, 40))
        try:
            self.sleep(seconds)
        except Crash:  # slow calls can add up to this
            world.harm[self.function.wiring.component] += 1
            raise


class ScriptedHost(Host):
    """Runs handlers in this process, on the world's clock."""

    isolates = False

    def __init__(self, invocation):
        self.invocation = invocation

    def load(self, source):
        return getattr(handlers, source[-1])

    def run(self, call, seconds):
        try:
            return call()
        except handlers.Hang:
            self.invocation.sleep(seconds)
            raise TimeoutError("the handler timed out") from None

    def raised(self, message, error):
        pass


class Lambda:
    def __init__(self, aws):
        self.aws, self.world = aws, aws.world

    def invoke(self, caller, FunctionName, Payload, InvocationType="RequestResponse"):
        if InvocationType == "Event":
            self.enqueue(FunctionName, Payload)
            return {}
        answer, error = self.run(self.aws.deployment.functions[FunctionName], json.loads(Payload))
        body = io.BytesIO(json.dumps(error or answer).encode())
        return {"Payload": body, **({"FunctionError": "Unhandled"} if error else {})}

    def enqueue(self, arn, payload):
        world, function = self.world, self.aws.deployment.functions[arn]
        request_id = world.token()
        for _ in range(1 + world.fault("duplicate")):
            world.spawn(world.delay(), self._deliver, function, payload, request_id)

    def run(self, function, event, request_id=None):
        """The function's answer, and its error."""
        invocation = self.aws.invocation(self.aws, function, request_id or self.world.token())
        self.world.note(invocation, "starts")
        try:
            return invocation.run(event), None
        except Crash as crash:
            error = {"errorType": str(crash), "errorMessage": "the process ended"}
        except Exception as raised:
            if not _is_expected(self.world, describe(raised).partition(":")[0]):
                raise Violation(f"unexpected error in {function}: {describe(raised)}") from raised
            error = {"errorType": type(raised).__name__, "errorMessage": str(raised)}
        self.world.note(invocation, "fails with", *error.values())
        return None, error

    def _deliver(self, function, payload, request_id):
        context = {"requestId": request_id, "functionArn": f"{function.arn}:$LATEST"}
        if function.is_limited and self.world.fault("waited too long", function, weight=5):
            record = {"requestContext": {**context, "condition": "EventAgeExceeded"}}
        else:
            for attempt in range(function.retries + 1):
                if attempt:
                    self.world.sleep(60 * attempt)
                _, error = self.run(function, json.loads(payload), request_id)
                if not error:
                    return
            context["condition"] = "RetriesExhausted"
            record = {"requestContext": context, "responsePayload": error}
        record["requestPayload"] = json.loads(payload)
        self.aws.sqs.queues[function.on_failure].send(json.dumps(record))


def _is_expected(world, error):
    # Losing a race to another consumer is no reason to fail.
    return error in _EXPECTED_ERRORS or (error == "Conflict" and world.faults["conflict"] > 0)


def _site(operation):
    """Which part of the runtime is making the call."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.endswith(_PLUMBING):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_name}:{frame.f_lineno} {operation}"


def _brief(request):
    skipped = ("TableName", "Bucket", "ConsistentRead", "ExpressionAttributeNames", "ReceiptHandle")
    return " ".join(f"{value!s:.160}" for name, value in request.items() if name not in skipped)
