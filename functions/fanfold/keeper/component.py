"""What a keeper knows of its component, which it reads from the manifest."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fanfold.contract.configs import KeeperConfig
from fanfold.contract.errors import Refused
from fanfold.contract.manifest import Exit, Function, Join, Link, Manifest, Queue, Watch
from fanfold.contract.message import Message
from fanfold.contract.storage import MANIFEST_KEY
from fanfold.contract.wiring import Target
from fanfold.delivery.broadcasts import as_plain, for_handler
from fanfold.execution.runtime import Runtime
from fanfold.renewal import renew


class Component:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.manifest = manifest = _manifest(runtime.objects.read(MANIFEST_KEY))
        self.queues = {key: self._target(q) for key, q in manifest.queues.items() if q.is_read}
        self.dlqs = {key: self._target(q) for key, q in manifest.dead_letter_queues.items()}

    def admit(self, function: str, message: Message) -> Message:
        """What a trigger brought, with the chain, id and payload that `function` would give it."""
        described = self.manifest.functions.get(function)
        admit = for_handler if described and described.handler else as_plain
        return admit(self.runtime, message, self.runtime.config(KeeperConfig).fanouts)

    def renew(self, function: str, message: Message) -> None:
        """Keep what a message of `function` refers to."""
        manifest = self.manifest
        homes = (home for home in manifest.homes.values() if home.table or home.tokens)
        home = next(homes, self.runtime.peers["self"])
        with suppress(Refused):  # something is gone already, which its function will report
            renew(self.runtime.cloud, home, message, saves_lists=manifest.saves_lists(function))

    def mappings(self, key: str) -> dict[str, str]:
        """The state of each event source mapping that reads this queue, by its UUID."""
        functions = self.runtime.cloud.client("lambda")
        listed = functions.list_event_source_mappings(EventSourceArn=self.queues[key].arn)
        return {each["UUID"]: each["State"] for each in listed["EventSourceMappings"]}

    def _target(self, queue: Queue) -> Target:
        _, partition, _, region, account, *_ = self.runtime.peers["self"].arn.split(":")
        arn = f"arn:{partition}:sqs:{region}:{account}:{queue.name}"
        return Target("queue", arn, queue.url, self.manifest.bucket)


def _manifest(stored: Mapping[str, Any]) -> Manifest:
    """The parts that a keeper needs. It is deployed with its manifest, so there is one format."""

    def each_as(kind: Any, field: str) -> dict[str, Any]:
        return {key: kind(**fields) for key, fields in stored[field].items()}

    def end(to: Any) -> str | Exit:
        return to if isinstance(to, str) else Exit(to["name"], Target(**to["target"]))

    return Manifest(
        stored["name"],
        stored["kind"],
        stored["bucket"],
        Target(**stored["entry"]),
        stored["start"],
        each_as(Function, "functions"),
        [Link(link["source"], end(link["to"]), link["count"]) for link in stored["links"]],
        queues=each_as(Queue, "queues"),
        dead_letter_queues=each_as(Queue, "dead_letter_queues"),
        homes=each_as(Target, "homes"),
        steps=stored["steps"],
        join=stored["join"] and Join(**stored["join"]),
        suffixes=stored["suffixes"],
        watches=[Watch(**each) for each in stored["watches"]],
    )
