"""Handlers that say which version ran them. Under the release, some fail or hang on request."""

import json
import os
import time

import fanfold

VERSION = os.environ["VERSION"]


def _tell(result):
    import boto3

    boto3.client("sqs").send_message(QueueUrl=os.environ["OUT"], MessageBody=json.dumps(result))


def stamp(event, context):
    """Turns "name" into "name, today". A word in the name may ask for a failure."""
    text = event["run"] if isinstance(event, dict) else event
    if "hopeless" in text:
        _tell(f"{text}, tried {VERSION}")
        raise KeyError(text)
    if "dropped" in text:
        raise fanfold.Drop
    if VERSION == "release" and "fails" in text:
        raise KeyError(text)
    if VERSION == "release" and "hangs" in text:
        time.sleep(600)
    return f"{text}, {VERSION}"


def last(event, context):
    return f"{event}, last step"


def with_attributes(event, context):
    attributes = fanfold.current().attributes
    named = [f"{name}={attributes[name]}" for name in ("region", "source") if name in attributes]
    return ", ".join([stamp(event, context), *named])


def measure(event, context):
    if event == -1 and VERSION == "release":
        raise KeyError(event)
    return len(event) if isinstance(event, str) else event


def turn(state, context):
    if len(state["turns"]) == 2 and VERSION == "release":
        time.sleep(600)
    turns = [*state["turns"], VERSION]
    return {"turns": turns, "done": len(turns) == 4}


def listed(event, context):
    return list(fanfold.members(event))


def report(event, context):
    data = event["data"]
    failed = [each["index"] for each in data["failed"]]
    return {"members": listed(event, context), "failed": failed, "dropped": data["dropped"]}


def is_third(event, stored):
    if VERSION == "release" and "fails" in event:
        raise TypeError(event)
    return len(stored) == 2


def on_error(event, context):
    if VERSION == "release":
        raise OSError("the pager is down")
    _tell(f"on_error heard of {event['error']} in {event['input']}")
