"""What users see of every component: its functions, its DLQs and its way in."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Output

from fanfold.contract.limits import FORMAT
from fanfold.contract.names import child_name
from fanfold.contract.storage import DATA
from pulumi_fanfold import grants
from pulumi_fanfold.config.settings import Settings, validated
from pulumi_fanfold.dashboard import add_to_dashboard
from pulumi_fanfold.grants import Grant, allow
from pulumi_fanfold.outputs import concat, json_text, when_known
from pulumi_fanfold.parts import KEEP_SECONDS, Parts
from pulumi_fanfold.program import Program
from pulumi_fanfold.targets import Target, as_targets


class Component(pulumi.ComponentResource):
    """The base of every component."""

    functions: "dict[str, aws.lambda_.Function]"
    """By step, or by role: "load", "worker"…"""
    dead_letter_queues: "dict[str, aws.sqs.Queue]"
    ref: Output[str]
    """Export this for other stacks' `ff.Remote`, or give it to `fanfold.send`."""

    _entry: Target
    _read_grant: Grant
    _write_grant: Grant

    def grant_send(self, role: "aws.iam.Role") -> "aws.iam.RolePolicy":
        """Let a role of your own start this component with `fanfold.send`."""
        parts = self._parts
        return aws.iam.RolePolicy(
            child_name(parts.name, "send", role.pulumi_resource_name),
            role=role.name,
            policy=grants.policy(parts.name, [self._write_grant]),
            opts=parts.options(),
        )

    def _begin(
        self,
        kind: str,
        name: str,
        to: Any,
        settings: Mapping[str, Any],
        opts: pulumi.ResourceOptions | None,
        keep: int = KEEP_SECONDS,
    ) -> Parts:
        keywords, targets = validated(Settings, settings, f"{name}: "), as_targets(name, to)
        program = Program.current()
        program.add_component(name)
        super().__init__(f"fanfold:index:{kind}", name, None, opts)
        self._parts = Parts(self, program, kind, name, keywords, targets, opts, keep)
        self.functions = self._parts.functions
        self.dead_letter_queues = self._parts.dead_letter_queues
        return self._parts

    def _finish(self, entry: Target, shared_entry: Target | None = None) -> None:
        """`shared_entry` is the way in for other stacks, where it asks for less than `entry`."""
        parts = self._parts
        parts.describe(entry)
        if parts.program.config.dashboard:
            add_to_dashboard(parts)
        self._entry = entry.after(parts.resources)
        shared = (shared_entry or entry).after(parts.resources)
        ref = {
            "fanfold": FORMAT,
            "name": parts.name,
            "entry": shared.wired,
            "grants": when_known(grants.flattened, shared.grant.statements),
            "joins": shared.joins,
        }
        self.ref = Output.from_input(json_text(ref))
        self._write_grant = shared.grant
        self._read_grant = allow("s3:GetObject", concat(parts.bucket.arn, f"/{DATA}*"))
        self.register_outputs({"ref": self.ref})
