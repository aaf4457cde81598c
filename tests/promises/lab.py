"""What the tests of this folder share: handlers that take notes, and a stack to watch them in."""

import json
from pathlib import Path

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

APP = Path(__file__).parent / "app"
CONFIG = {"fanfold:defaults": {"retries": 0}}


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.stack = None

    def handler(self, name, env=(), **settings):
        return ff.Handler(f"{APP}/{name}", env={"NOTES": str(self.folder), **dict(env)}, **settings)

    def sender(self, name, component, env=(), **settings):
        env = {"REF": component.ref, **dict(env)}
        return self.handler(name, env, grants=[ff.write(component)], **settings)

    def queue(self, name):
        queue = aws.sqs.Queue(name, max_message_size=2**20)
        pulumi.export(name, queue.url)
        return queue

    def topic(self, name):
        topic = aws.sns.Topic(name)
        pulumi.export(name, topic.arn)
        return topic

    def run(self, name, *payloads, **options):
        """Send each payload once the one before it is done with, and give all the results."""
        for payload in payloads:
            self.stack.send(name, payload, **options)
            self.stack.wait(timeout=240)
        return self.results()

    def results(self, queue="out"):
        self.stack.wait(timeout=240)
        sqs, url, found = self.stack.client("sqs"), self.stack.outputs[queue], []
        while batch := sqs.receive_message(QueueUrl=url, WaitTimeSeconds=0).get("Messages"):
            found.append(json.loads(batch[0]["Body"]))
            sqs.delete_message(QueueUrl=url, ReceiptHandle=batch[0]["ReceiptHandle"])
        return found

    def errors(self, name):
        return [letter.error for letter in self.stack.dead_letters(name)]

    def notes(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def publish(self, topic, *payloads, **fields):
        for payload in payloads:
            self.stack.client("sns").publish(
                TopicArn=self.stack.outputs[topic], Message=json.dumps(payload), **fields
            )

    def enqueue(self, queue, *payloads):
        """In one call, so that they reach a worker in one batch."""
        entries = [{"Id": str(n), "MessageBody": json.dumps(p)} for n, p in enumerate(payloads)]
        self.stack.client("sqs").send_message_batch(
            QueueUrl=self.stack.outputs[queue], Entries=entries
        )
