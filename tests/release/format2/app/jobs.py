"""Handlers that say which version ran them. Under the release, some fail on request."""

import json
import os

import boto3

import fanfold

VERSION = os.environ["VERSION"]


def _tell(queue, body):
    boto3.client("sqs").send_message(QueueUrl=os.environ[queue], MessageBody=json.dumps(body))


def stamp(event):
    """Turns "name" into "name, today". A word in the name may ask for more."""
    text, now = event["run"] if isinstance(event, dict) else event, fanfold.current()
    if "dropped" in text:
        raise fanfold.Drop
    if "hopeless" in text or (VERSION == "release" and "fails" in text):
        raise KeyError(text[:40])
    attempt = [f"attempt {now.attempt}"] if "counted" in text else []
    named = [
        f"{key}={now.attributes[key]}" for key in ("region", "source") if key in now.attributes
    ]
    return ", ".join([text, VERSION, *attempt, *named])


def last(event):
    return f"{event}, last step"


def measure(event):
    if event == -1 and VERSION == "release":
        raise KeyError(event)
    return len(event) if isinstance(event, str) else event


def turn(state):
    if state.get("fails at") == len(state["turns"]) and VERSION == "release":
        raise KeyError("turn")
    turns = [*state["turns"], VERSION]
    return {**state, "turns": turns, "done": len(turns) == 4}


def listed(event):
    return list(fanfold.members(event))


def report(event):
    data = event["data"]
    failed = [each["index"] for each in data["failed"]]
    return {"members": listed(event), "failed": failed, "dropped": data["dropped"]}


def is_third(event, stored):
    if VERSION == "release" and "fails" in event:
        raise TypeError(event)
    return len(stored) == 2


def start_job(event):
    _tell("JOBS", {"name": event.partition(":")[0], "token": fanfold.current().token})
    return stamp(event)


def on_error(report):
    if VERSION == "release" and "pager down" in report["input"]:
        raise OSError("the pager is down")
    if "falls back" in report["input"]:
        return fanfold.Fallback(f"{report['input']} after {report['error']}, {VERSION}")


def use_ref(call):
    """Calls `fanfold.send`, `resume`, `get_run` or `cancel`, as another team's code would."""
    function, *arguments = call
    answer = getattr(fanfold, function)(*arguments)
    return {function: answer.result if function == "get_run" else answer}
