"""Upgrades the manifests of fanfold 0.1.0, which left the topology to be worked out."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from fanfold.contract.manifest import Count
from fanfold.contract.names import RESERVED, SPLITTER

Fields = Mapping[str, Any]
_Link = tuple[str, str | Fields, Count]
_STARTS = {
    "BufferedWorker": "worker",
    "EventRouter": "",
    "LoopingStateMachine": "load",
    "Parallel": SPLITTER,
    "Reducer": "join",
    "SprayFanout": "load",
}


def upgraded(old: Fields) -> dict[str, Any]:
    """The fields of a `Manifest`."""
    start = old["steps"][0] if old["kind"] == "ComposablePipeline" else _STARTS[old["kind"]]
    intakes = [key for key, function in old["functions"].items() if function["entry"] == "intake"]
    links = [*_links(old), *((key, start, "one") for key in intakes)]
    triggers = [label.partition(": ") for label in old["triggers"]]
    return {
        **old,
        "start": start,
        "functions": {key: _function(old, key) for key in old["functions"]},
        "links": [{"source": source, "to": to, "count": count} for source, to, count in links],
        "triggers": [
            {"kind": kind, "name": name, "is_polled": kind == "queue"} for kind, _, name in triggers
        ],
        "join": _join(old) if old["kind"] == "Reducer" else None,
        "loop": _loop(old) if old["kind"] == "LoopingStateMachine" else None,
    }


def _links(old: Fields) -> Iterator[_Link]:
    functions = old["functions"]
    last: Sequence[str] = ["worker"]
    match old["kind"]:
        case "ComposablePipeline":
            last = old["steps"]
            yield from ((step, following, "next") for step, following in pairwise(last))
        case "SprayFanout":
            yield "load", "worker", "items"
        case "Parallel":
            last = old["branches"]
            yield from ((SPLITTER, branch, "one") for branch in last)
        case "LoopingStateMachine":
            last = ["finish"]
            yield "load", "worker", "turns"
            yield "load", "finish", "one"
            if "on_error" in functions:
                yield "worker", "on_error", "failure"
        case "Reducer":
            last = ["handler"]
            if "condition" in functions:
                yield "join", "condition", "question"
            yield "join", "handler", "group"
        case "EventRouter":
            for key, route in old["routes"].items():
                yield "", key, "one" if key.startswith(RESERVED) else "matching"
                yield from ((key, to, "one") for to in route["to"])
    yield from ((key, to, "one") for key in last for to in old["to"])


def _function(manifest: Fields, key: str) -> Fields:
    old, queue = manifest["functions"][key], manifest["queues"].get(key, {})
    options = old["options"]
    by_rule = "event" if "transform" in options else "message"
    return {
        "name": old["name"],
        "log_group": old["log_group"],
        "handler": "{}/{}.{}".format(*old["handler"]) if old["handler"] else "",
        "invoked_with": "notification" if options.get("subscribed") else by_rule,
        "transform": options.get("transform", {}),
        "batch_size": queue.get("batch_size", options.get("items_per_step", 1)),
    }


def _join(old: Fields) -> Fields:
    options = old["functions"]["join"]["options"]
    return {
        "function": "join",
        "table": old["table"],
        "strategy": options["strategy"],
        "count": options.get("count"),
        "tolerate": options.get("tolerate", 0),
        "closes_when_due": options["strategy"] == "window" or options["on_deadline"] == "partial",
    }


def _loop(old: Fields) -> Fields:
    options = old["functions"]["worker"]["options"]
    return {
        "machine": old["machine"],
        "items_per_step": options["items_per_step"],
        "until": options["until"],
    }
