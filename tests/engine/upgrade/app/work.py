"""Each message is {"flow": …, "n": …}."""

import json
import os

import fanfold


def step(message):
    """Under the release, every fifth message fails and becomes a dead letter."""
    if os.environ["VERSION"] == "release" and message["n"] % 5 == 4:
        raise KeyError(message["n"])
    return message


def same(message):
    return message


def three_parts(message):
    """One of them passes `step` and so leaves the join open, even if another fails."""
    return [{**message, "n": n, "of": message["n"]} for n in (0, message["n"], 1)]


def twice(message):
    return [message, message]


def whole(event):
    first, middle, last = fanfold.members(event)
    assert (first["n"], last["n"]) == (0, 1)
    return middle


def first_member(event):
    first, second = fanfold.members(event)
    assert first == second
    return first


def members(event):
    return list(fanfold.members(event))


def ask(message):
    import boto3

    token = json.dumps(fanfold.current().token)
    boto3.client("sqs").send_message(QueueUrl=os.environ["TOKENS"], MessageBody=token)
    return message
