"""The components in the stack's state, as its last update left them."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fanfold.contract.names import KEEPER, RESERVED, slug
from fanfold.contract.storage import MANIFEST_KEY
from fanfold.contract.streams import COPIER

REMINDER = "fanfold:guard:Replaced"
_COMPONENT = "fanfold:index:"
_KEEPERS_NAME = re.compile(f".*-[0-9a-f]{{8}}-{KEEPER}")
_ATTACHED_BY = {
    "EventTarget": "rule",
    "Invocation": "functionName",
    "Permission": "function",
    "QueuePolicy": "queueUrl",
    "TopicSubscription": "endpoint",
}


def split_urn(urn: str) -> tuple[str, str]:
    """All that comes before the name, which ends with the types, and the name."""
    *path, name = urn.split("::", 3)
    return "::".join(path), name


def output_name(argument: str) -> str:
    """The state's name for one of a resource's arguments, such as "functionName"."""
    return argument[0] + argument.title().replace("_", "")[1:]


@dataclass(frozen=True, eq=False)
class Part:
    """One resource of a deployed component."""

    urn: str
    type: str
    outputs: Mapping[str, Any]

    @property
    def kind(self) -> str:
        """Such as "Queue"."""
        return self.type.rpartition(":")[2]

    @property
    def name(self) -> str:
        """In Pulumi, not in AWS."""
        return split_urn(self.urn)[1]

    @property
    def attached_to(self) -> str | None:
        """For a part that has no tags: the ARN, URL or name of one that has."""
        if self.kind == "Schedule":
            return (self["target"].get("deadLetterConfig") or {}).get("arn")
        return self.outputs.get(_ATTACHED_BY.get(self.kind, ""))

    def __getitem__(self, output: str) -> Any:
        return self.outputs.get(output)

    def tag(self, key: str) -> str | None:
        return (self["tags"] or {}).get(f"fanfold:{key}")


@dataclass(eq=False)
class Deployed:
    name: str
    kind: str
    """Its class's name."""
    parts: list[Part]
    attached: list[Part]
    """Its parts that have no tags, such as subscriptions and rule targets. They hold no work."""
    failure_destinations: Mapping[str, str]
    """The relay's queue, by the name of each function that is invoked asynchronously."""

    def of_kind(self, kind: str) -> list[Part]:
        return [each for each in self.parts if each.kind == kind]

    @cached_property
    def pointer(self) -> Mapping[str, Any]:
        """The value of its SSM parameter, which also holds `facts_for_later_updates`."""
        found = (each for each in self.of_kind("Parameter") if each["name"].startswith("/fanfold/"))
        return next((json.loads(each["value"]) for each in found), {})

    @property
    def bucket(self) -> str:
        return next((each["bucket"] for each in self.of_kind("Bucket")), "")

    @cached_property
    def account(self) -> str:
        return next((each["arn"].split(":")[4] for each in self.of_kind("Queue")), "")

    @property
    def keeper(self) -> Part | None:
        """After a move that stopped, it may still be named after the bucket before."""
        functions = self.of_kind("Function")
        return next((each for each in functions if _KEEPERS_NAME.fullmatch(each["name"])), None)

    def label(self, part: Part) -> str:
        """The name in config of the function that the part belongs to, such as "order.charge"."""
        # An update that stopped may have left parts which the manifest no longer has.
        _, *words = part.name.split("--")
        key = self._keys.get(part["name"]) or next(iter(words), "")
        has_key = key and part.kind in ("Queue", "Function")
        return f"{self.name}.{key.removesuffix('-packs')}" if has_key else self.name

    def is_for_a_trigger(self, part: Part) -> bool:
        if part.kind == "EventSourceMapping" and part["functionName"].endswith(f"-{COPIER}"):
            return True
        return self.label(part).startswith(f"{self.name}.{RESERVED}intake-")

    @cached_property
    def _keys(self) -> dict[str, str]:
        stored = (each for each in self.of_kind("BucketObjectv2") if each["key"] == MANIFEST_KEY)
        manifest: Any = next((json.loads(each["content"]) for each in stored), {})
        sections = (manifest.get(key, {}) for key in ("functions", "queues", "dead_letter_queues"))
        return {each["name"]: key for section in sections for key, each in section.items()}


class State:
    def __init__(self, resources: Mapping[str, Any]) -> None:
        """`resources` has a type and outputs for each URN."""
        self.parts: dict[str, Part] = {}
        reminders = (each["outputs"] for each in resources.values() if each["type"] == REMINDER)
        self.reminders: list[str] = [text for each in reminders for text in each.values()]
        names: dict[str, str] = {}
        owned: dict[tuple[str, str], list[Part]] = defaultdict(list)
        for urn, resource in resources.items():
            path, name = split_urn(urn)
            parent_path = path.rpartition("$")[0]
            if resource["type"].startswith(_COMPONENT):
                names[slug(name, 256)] = name
            elif _COMPONENT in parent_path.rpartition("$")[2]:
                part = Part(urn, resource["type"], resource["outputs"])
                self.parts[urn] = part
                # A URN has the types of a resource's parents, but not their names.
                if tag := part.tag("component"):
                    owned[parent_path, tag].append(part)
        destinations = {
            each["functionName"]: each["destinationConfig"]["onFailure"]["destination"]
            for each in self.parts.values()
            if each.kind == "FunctionEventInvokeConfig" and each["destinationConfig"]
        }
        attached: dict[str | None, list[Part]] = defaultdict(list)
        for part in self.parts.values():
            attached[part.attached_to].append(part)
        self.components: list[Deployed] = []
        for (path, tag), parts in sorted(owned.items()):
            ids = dict.fromkeys(part[key] for part in parts for key in ("arn", "url", "name"))
            others = [part for each in ids if each for part in attached[each]]
            kind = path.rpartition(":")[2]
            self.components.append(Deployed(names.get(tag, tag), kind, parts, others, destinations))

    def __bool__(self) -> bool:
        return bool(self.components)
