"""The services that the programs of one memory stack share, and the calls between them."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from fanfold_tools.memory.backbone import Backbone
from fanfold_tools.memory.blueprint import Blueprint, Function, Json
from fanfold_tools.memory.errors import Abort, AwsError, NotModelled
from fanfold_tools.memory.sandbox import Sandbox
from fanfold_tools.memory.services.dynamodb import DynamoDB
from fanfold_tools.memory.services.dynamodb_streams import DynamoDBStreams
from fanfold_tools.memory.services.events import EventBridge
from fanfold_tools.memory.services.lambda_ import Lambda
from fanfold_tools.memory.services.metrics import Metrics
from fanfold_tools.memory.services.s3 import S3
from fanfold_tools.memory.services.scheduler import Scheduler
from fanfold_tools.memory.services.sns import SNS
from fanfold_tools.memory.services.sqs import SQS
from fanfold_tools.memory.services.ssm import SSM
from fanfold_tools.memory.services.states import StepFunctions
from fanfold_tools.memory.sweeps import Sweeps

START = datetime(2030, 1, 1, tzinfo=UTC)
# The services count these themselves, by size or by entry.
_BILLED_BY_SERVICE = {
    *("send_message", "send_message_batch", "publish", "publish_batch", "put_events", "invoke")
}


class Account(Backbone):
    # The project's simulation replaces this, to watch each call.
    sandbox_class = Sandbox

    def __init__(self, seed: int = 0, start: datetime = START) -> None:
        super().__init__(seed, start)
        self.stacks: list[Any] = []  # one for each blueprint
        self.sqs, self.sns, self.events = SQS(self), SNS(self), EventBridge(self)
        self.s3, self.dynamodb = S3(self, self.events), DynamoDB(self)
        self.scheduler = Scheduler(self)
        self.lambda_ = Lambda(self, self._new_sandbox, self.sqs, self.dynamodb, self.s3)
        self.states = StepFunctions(self, self.sqs, self.events, self.lambda_)
        self.sweeps = Sweeps(self, self.sqs, self.lambda_, self.s3)
        # Lambda comes last, since its mappings read queues and tables.
        self.services: dict[str, Any] = {
            "sqs": self.sqs,
            "sns": self.sns,
            "events": self.events,
            "s3": self.s3,
            "dynamodb": self.dynamodb,
            "dynamodbstreams": DynamoDBStreams(self, self.dynamodb.streams),
            "logs": self.logs,
            "cloudwatch": Metrics(self.world, self.sqs),
            "ssm": SSM(),
            "scheduler": self.scheduler,
            "stepfunctions": self.states,
            "lambda": self.lambda_,
        }

    def _new_sandbox(self, function: Function) -> Sandbox:
        return self.sandbox_class(self, function)

    def deploy(self, blueprint: Blueprint) -> None:
        self.blueprints.append(blueprint)
        self.apply(blueprint)

    def apply(self, blueprint: Blueprint) -> None:
        """Make these resources. One that exists takes the new settings, and keeps what it holds."""
        self.arrivals = {arn: [] for arn in blueprint.destinations} | self.arrivals
        for service in self.services.values():
            service.deploy(blueprint)
        self.sweeps.deploy(blueprint)

    def remove(self, blueprint: Blueprint) -> None:
        """Delete these resources, with what they hold."""
        for service in self.services.values():
            service.remove(blueprint)
        self.sweeps.remove(blueprint)

    def call(self, caller: Function | None, service: str, operation: str, request: Json) -> Any:
        self.sweeps.note_activity(caller)
        if operation not in _BILLED_BY_SERVICE:
            self.bill(_billed_as(service, operation), queue=request.get("QueueUrl", ""))
        try:
            return getattr(self.services[service], operation)(caller, **request)
        except (AwsError, TimeoutError):
            raise
        except Exception as cause:
            error = NotModelled(
                f"The memory stack cannot answer {service}.{operation}({', '.join(request)}). "
                "Use local_stack, or stand in for this call with moto or monkeypatch."
            )
            error.__cause__ = cause
            # The runtime would take it for a passing failure, and hide it behind retries.
            raise (Abort(error) if caller else error) from cause

    def note_arrival(self, arn: str, body: str) -> None:
        self.sweeps.note_activity()
        super().note_arrival(arn, body)

    def deliver(self, arn: str, body: str, **message: Any) -> None:
        match arn.split(":")[2]:
            case "sqs":
                self.sqs.send_message(None, QueueUrl=arn, MessageBody=body, **message)
            case "sns":
                self.sns.publish(None, TopicArn=arn, Message=body)
            case "lambda":
                self.lambda_.enqueue(arn, body)
            case "states":
                self.states.start_execution(None, stateMachineArn=arn, input=body)
            case _:
                raise NotModelled(f"The memory stack cannot deliver to {arn}.")


@cache
def _billed_as(service: str, operation: str) -> str:
    prefix = "states" if service == "stepfunctions" else service
    return f"{prefix}:{operation.title().replace('_', '')}"
