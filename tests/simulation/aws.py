"""One deployment's services, and an operator who meets no faults."""

import json
from collections import Counter
from functools import partial

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.aws.table import read_row
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.gathered.pages import entries_of
from fanfold.transport.sender import Sender
from fanfold_tools.letters import read_letter
from simulation.invocations import Client, Invocation, Lambda
from simulation.messaging import SNS, SQS, Scheduler, Stream
from simulation.states import StepFunctions
from simulation.storage import S3, DynamoDB
from simulation.world import AwsError, Violation

SINK = "results"


class Aws(Cloud):
    def __init__(self, world, deployment, script, *, consumers, shards, full_batches):
        self.world, self.deployment, self.script = world, deployment, script
        self.invocation = Invocation
        self.full_batches = full_batches
        self.calls, self.metrics = Counter(), Counter()
        self.sites = set()
        self.sqs, self.dynamodb, self.functions = SQS(self), DynamoDB(world), Lambda(self)
        self.services = {
            "dynamodb": self.dynamodb,
            "lambda": self.functions,
            "s3": S3(deployment.objects),
            "scheduler": Scheduler(self),
            "sns": SNS(self),
            "sqs": self.sqs,
            "stepfunctions": StepFunctions(self),
        }
        for mapping in deployment["lambda:EventSourceMapping"]:
            source, function = mapping["eventSourceArn"], mapping["functionName"]
            function = deployment.functions[function]
            if source in self.sqs.queues:
                self.sqs.queues[source].map_to(function, mapping, consumers)
            else:
                table = source.split("/")[1]
                self.dynamodb.streams[table] = Stream(self, function, mapping, shards)
        self.sender = Sender(self, "operator")

    def call(self, caller, service, operation, **request):
        self.calls[f"{service}:{operation}"] += 1
        try:
            return getattr(self.services[service], operation)(caller, **request)
        except AwsError:
            raise
        except Exception as error:
            raise Violation(f"{service}:{operation} is not modelled for {request}") from error

    def batch_size(self, most):
        return most if self.full_batches else min(most, self.world.random.choice((1, 2, 3, most)))

    def client(self, service, region=""):
        return Client(partial(self.call, None), service)

    def now(self):
        return self.world.now

    def entry(self, component):
        return Target(**self.deployment.manifests[component]["entry"])

    def send(self, target, chain, payload, **fields):
        self.world.note("operator sends", payload["name"])
        self.sender.send([target], [Message(chain, payload["name"], payload, **fields)])

    def results(self):
        [sink] = [each for each in self.deployment["sqs:Queue"] if each["name"].startswith(SINK)]
        return [json.loads(message.body) for message in self.sqs.queues[sink["arn"]].messages]

    def members(self, wiring, rows):
        entries = [entry for row in rows for entry in entries_of(row) if entry.is_member]
        return [entry.payload(Bucket(self, wiring.bucket)) for entry in entries]

    def rows(self, table):
        return [read_row(item) for item in self.dynamodb.items(table)]

    def dead_letters(self):
        return [letter for letter, _, _ in self._letters()]

    def redrive(self, wanted):
        """Send the wanted letters again, and say how many there were."""
        chosen = [each for each in self._letters() if wanted(each[0])]
        for letter, queue, message in chosen:
            self.world.note("operator redrives", letter)
            letter.send_again(self.sender)
            del queue.messages[message]
        return len(chosen)

    def _letters(self):
        for manifest in self.deployment.manifests.values():
            objects = Bucket(self, manifest["bucket"])
            for role, described in manifest["dead_letter_queues"].items():
                queue = self.sqs.queues[described["url"]]
                for message in queue.messages:
                    received = {
                        "MessageId": message.id,
                        "Body": message.body,
                        "Attributes": message.attributes(),
                    }
                    yield read_letter(manifest, role, received, objects), queue, message
