"""Collects what a component says about itself, and builds its manifest from that."""

from collections.abc import Mapping, Sequence
from typing import Any

from pulumi import Input

from fanfold.contract import manifest, wiring
from pulumi_fanfold.wiring.outputs import when_known
from pulumi_fanfold.wiring.targets import PlannedTarget


class ManifestBuilder:
    """Functions, queues, alarms and triggers record themselves. A component states its links."""

    def __init__(self, name: str, to: Sequence[PlannedTarget]) -> None:
        self._name, self._to = name, to
        self._links: list[Input[manifest.Link]] = []
        self.functions: dict[str, Input[manifest.Function]] = {}
        self.queues: dict[str, Input[manifest.Queue]] = {}
        self.dead_letter_queues: dict[str, Input[manifest.Queue]] = {}
        self.homes: dict[str, PlannedTarget] = {}
        self.triggers: list[manifest.Trigger] = []
        self.trigger_buckets: list[Input[str]] = []
        self.suffixes: list[tuple[Input[str], str]] = []
        self.alarms = 0
        self.watches: list[Input[manifest.Watch]] = []
        self.steps: Sequence[str] = ()
        self.join: Input[manifest.Join] | None = None
        self.takes_late_messages = False
        self.loop: Input[manifest.Loop] | None = None

    def link(self, source: str, to: str | PlannedTarget, count: manifest.Count = "one") -> None:
        """Say that `source` passes messages to another function's key, or out to a target."""
        end = to if isinstance(to, str) else when_known(_exit, to.name, to.wired)
        self._links.append(when_known(manifest.Link, source, end, count))

    def link_exits(self, source: str) -> None:
        """Say that the results of `source` go to the component's `to=`."""
        for target in self._to:
            self.link(source, target)

    def to_json(
        self, kind: str, bucket: Input[str], entrance: PlannedTarget, start: str
    ) -> Input[str]:
        def build(entry: Mapping[str, Any], homes: Mapping[str, Any], rest: Any) -> str:
            has_flows = any(link.count == "visit" for link in rest["links"])
            is_new = has_flows or entry.get("keyed_runs")
            return manifest.Manifest(
                v=manifest.MANIFEST_FORMAT_WITH_FLOWS if is_new else manifest.MANIFEST_FORMAT,
                entry=wiring.Target(**entry),
                homes={key: wiring.Target(**home) for key, home in homes.items()},
                **rest,
            ).to_json()

        rest: dict[str, Any] = {
            "name": self._name,
            "kind": kind,
            "bucket": bucket,
            "start": start,
            "functions": dict(sorted(self.functions.items(), key=lambda item: item[0] != start)),
            "links": self._links,
            "triggers": self.triggers,
            "trigger_buckets": self.trigger_buckets,
            "suffixes": when_known(dict, self.suffixes),
            "queues": self.queues,
            "dead_letter_queues": self.dead_letter_queues,
            # The keeper's alarm is declared later.
            "alarms": self.alarms + bool(self.watches),
            "watches": self.watches,
            "steps": self.steps,
            "join": self.join,
            "takes_late_messages": self.takes_late_messages,
            "loop": self.loop,
        }
        homes = {key: home.wired for key, home in self.homes.items()}
        return when_known(build, entrance.wired, homes, rest)


def _exit(name: str, wired: Mapping[str, Any]) -> manifest.Exit:
    return manifest.Exit(name, wiring.Target(**wired))
