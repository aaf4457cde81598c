"""A handler that notes each visit in a queue, and then does what its event says."""

import importlib
import json
import os
import socket
import time
from functools import cache

import boto3

client = cache(boto3.client)


def handle(event, context):
    began = time.time()
    try:
        if "Records" in event:
            return {"batchItemFailures": list(failures(event["Records"]))}
        return obey(event)
    finally:
        if "quiet" not in event:
            visit = {"event": event, "id": context.aws_request_id, "span": [began, time.time()]}
            client("sqs").send_message(QueueUrl=os.environ["VISITS"], MessageBody=json.dumps(visit))


def echo(event, context):
    return event


def web(request, context):
    """Behind a function URL: gives the request back, or the answer that its body asks for."""
    if request["rawPath"] == "/size":
        return {"size": len(request["body"])}
    if request["rawPath"] == "/answer":
        return json.loads(request["body"])
    if request["rawPath"] == "/fail":
        raise ValueError("private")
    return request


def obey(order):
    if "fork" in order and os.fork() == 0:
        while True:
            print(order["fork"], os.getpid())
            time.sleep(0.05)
    if "touch" in order:
        open(order["touch"], "w").close()
    time.sleep(order.get("sleep", 0))
    if "exit" in order:
        os._exit(3)
    if "fail" in order:
        raise ValueError(order["fail"])
    if "import" in order:
        return importlib.import_module(order["import"]).__file__
    if "environment" in order:
        return dict(os.environ)
    if "resolve" in order:
        # With this flag, no name server is asked.
        return socket.getaddrinfo(order["resolve"], None, flags=socket.AI_NUMERICHOST)[0][4][0]
    if "bytes" in order:
        return "x" * order["bytes"]
    if "call" in order:
        service, operation, params = order["call"]
        answer = getattr(client(service), operation)(**params)
        return json.load(answer["Payload"]) if "Payload" in answer else None
    if order.get("depth"):
        payload = json.dumps(order | {"depth": order["depth"] - 1})
        name = os.environ["AWS_LAMBDA_FUNCTION_NAME"]
        client("lambda").invoke(FunctionName=name, Payload=payload, InvocationType=order["how"])
    return order


def failures(records):
    failing = False
    for record in records:
        if "dynamodb" in record:
            if "fail" in record["dynamodb"]["NewImage"]:
                yield {"itemIdentifier": record["dynamodb"]["SequenceNumber"]}
        elif "body" in record:
            order = json.loads(record["body"])
            obey(order)
            blocked = failing and "MessageGroupId" in record["attributes"]
            tries = int(record["attributes"]["ApproximateReceiveCount"])
            if blocked or tries <= order.get("refuse", 0):
                failing = True
                name = record["eventSourceARN"].rpartition(":")[2]
                url = client("sqs").get_queue_url(QueueName=name)["QueueUrl"]
                entry = {"Id": "0", "ReceiptHandle": record["receiptHandle"]}
                entry["VisibilityTimeout"] = order.get("back", 0)
                client("sqs").change_message_visibility_batch(QueueUrl=url, Entries=[entry])
                yield {"itemIdentifier": record["messageId"]}
