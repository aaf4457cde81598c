"""Rewrites a manifest in format 1, which is what the tools read."""

import json
from collections.abc import Mapping
from typing import Any


def as_format1(text: str, functions: Mapping[str, Any]) -> str:
    new = json.loads(text)

    def exits(source: str) -> list[Any]:
        ends = [link["to"] for link in new["links"] if link["source"] == source]
        return [end for end in ends if not isinstance(end, str)]

    old = new | {
        "v": 1,
        "functions": {key: new["functions"][key] | more for key, more in functions.items()},
        "triggers": [f"{each['kind']}: {each['name']}" for each in new["triggers"]],
        "to": next(filter(None, map(exits, functions)), []),
    }
    inside = [link for link in new["links"] if isinstance(link["to"], str)]
    for key, queue in old["queues"].items():
        queue["batch_size"] = functions.get(key, {}).get("batch_size", 10)
    if new["kind"] == "EventRouter":
        old["to"] = []
        old["routes"] = {
            key: {"transform": new["functions"].get(key, {}).get("transform", {}), "to": exits(key)}
            for key in (link["to"] for link in inside if not link["source"])
        }
    if new["kind"] == "Parallel":
        old["branches"] = [link["to"] for link in inside if link["source"] == new["start"]]
    if new["join"]:
        old["table"] = new["join"]["table"]
    if new["loop"]:
        old["machine"] = new["loop"]["machine"]
        old["table"] = functions["worker"]["options"]["table"]
    unknown = ("start", "links", "join", "loop", *(() if new["steps"] else ("steps",)))
    return json.dumps({key: value for key, value in old.items() if key not in unknown})
