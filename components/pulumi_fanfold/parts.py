"""Makes a component's children: their names, options, tags, settings and roles."""

import re
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.limits import DAY, FORMAT, SQS_RETENTION
from fanfold.contract.names import child_name, function_name, parameter_path, slug
from fanfold.contract.storage import DATA, MANIFEST_KEY
from pulumi_fanfold import grants
from pulumi_fanfold.config.settings import Settings
from pulumi_fanfold.grants import Grant
from pulumi_fanfold.handler import Handler
from pulumi_fanfold.outputs import concat, json_text, when_known
from pulumi_fanfold.program import Program
from pulumi_fanfold.targets import Target, merged_joins, own_target

# A message may wait this long in a queue, and as long again in a DLQ.
KEEP_SECONDS = 2 * SQS_RETENTION + DAY
# These are about the user's work, so fanfold's own functions do not inherit them.
_ABOUT_WORK = (
    "concurrency",
    "retries",
    "timeout",
    "max_age",
    "batch_size",
    "batch_window",
    "layers",
)

_OBJECT_TAGS = 10

_R = TypeVar("_R", bound=pulumi.Resource)


class Parts:
    """Makes one component's children, and keeps a record of them."""

    def __init__(
        self,
        component: pulumi.ComponentResource,
        program: Program,
        kind: str,
        name: str,
        keywords: Settings,
        to: Sequence[Target],
        opts: pulumi.ResourceOptions | None,
        keep: int,
    ) -> None:
        self.component = component
        self.program = program
        self.name = name
        self.to = to
        self.joins = merged_joins(name, to)
        self._keywords = keywords
        self._opts = opts or pulumi.ResourceOptions()
        self._function_targets: dict[str, Target] = {}
        self.resources: list[pulumi.Resource] = []
        self.functions: dict[str, aws.lambda_.Function] = {}
        # Lambda refuses two changes to a function at once, so each waits for those before it.
        self.configuring: dict[str, list[pulumi.Resource]] = {}
        self.dead_letter_queues: dict[str, aws.sqs.Queue] = {}
        self.manifest: dict[str, Any] = {
            "v": FORMAT,
            "name": name,
            "kind": kind,
            "to": [{"name": target.name, "target": target.wired} for target in to],
            "triggers": [],
            "functions": {},
            "queues": {},
            "dead_letter_queues": {},
            "alarms": 0,
        }
        self.settings = self.settings_for("")
        self.triggers_enabled = self.settings.triggers_enabled
        self.provider = component.get_provider("aws:index:Provider")
        self._place = program.shared(("place", self.provider), self._look_up_place)
        self.bucket = self.add(aws.s3.Bucket, "bucket", force_destroy=True, tags=self.tags())
        expiry = {"filter": {"prefix": DATA}, "expiration": {"days": -(-keep // DAY)}}
        self.add(
            aws.s3.BucketLifecycleConfiguration,
            "expiry",
            bucket=self.bucket.bucket,
            rules=[{"id": "expire", "status": "Enabled", **expiry}],
        )

    def options(self, after: Sequence[pulumi.Resource] = ()) -> pulumi.ResourceOptions:
        # Providers, protection and transformations pass from parent to child by themselves.
        return pulumi.ResourceOptions(
            parent=self.component,
            depends_on=list(after),
            retain_on_delete=self._opts.retain_on_delete,
            deleted_with=self._opts.deleted_with,
        )

    def add(
        self, kind: type[_R], /, *name: str, after: Sequence[pulumi.Resource] = (), **inputs: Any
    ) -> _R:
        make: Any = kind
        resource: _R = make(child_name(self.name, *name), **inputs, opts=self.options(after))
        self.resources.append(resource)
        return resource

    def tags(self, settings: Settings | None = None, /, **more: str) -> dict[str, Input[str]]:
        own = {"component": slug(self.name, 256), **more}
        return {**(settings or self.settings).tags, **{f"fanfold:{k}": v for k, v in own.items()}}

    def settings_for(
        self,
        role: str,
        handler: Handler | None = None,
        *,
        not_inherited: Collection[str] = (),
        **built_in: Any,
    ) -> Settings:
        config, nothing = self.program.config, Settings.model_construct()
        return (
            nothing.model_copy(update=built_in)
            .under(config.defaults, self._keywords, skip=not_inherited)
            .under(handler.settings if handler else nothing)
            .under(config.overrides.get(self.name, nothing), skip=not_inherited)
            .under(config.overrides.get(f"{self.name}.{role}", nothing))
        )

    def plumbing_settings(self, role: str, **built_in: Any) -> Settings:
        """For a function that runs none of the user's code."""
        least = built_in.pop("memory", 256)
        # It holds the same payloads as the user's functions, so it grows with them.
        memory = max(least, self.settings.memory)
        skipped = (*_ABOUT_WORK, "memory")
        return self.settings_for(role, not_inherited=skipped, memory=memory, **built_in)

    def helper_settings(self, role: str, handler: Handler | None) -> Settings:
        """For a function beside the worker, such as `load`, which may have no handler."""
        if handler:
            return self.settings_for(role, handler, not_inherited=["concurrency"])
        return self.plumbing_settings(role, timeout=300, retries=self.settings.retries)

    def arn(self, service: str, *resource: Input[str]) -> Input[str]:
        partition, region, account = self._place
        return concat("arn:", partition, f":{service}:", region, ":", account, ":", *resource)

    @property
    def region(self) -> Output[str]:
        return self._place[1]

    @property
    def account(self) -> Output[str]:
        return self._place[2]

    def check_nearby(self, subject: str, given: Any) -> Input[None]:
        """Refuse a resource or ARN that AWS connects only within one region."""

        def check(known: str | None, region: str, account: str) -> None:
            fields = (known or "").split(":")
            where = fields[3] if len(fields) > 5 else known if is_resource else None
            if where and where != region:
                raise ValueError(
                    f"{self.name}: {subject} is in {where}, and the component in {region}. "
                    f"Give the component a provider for {where}, and pass on from there with to=."
                )
            if len(fields) > 5 and fields[2] == "events" and fields[4] != account:
                raise ValueError(
                    f"{self.name}: {subject} belongs to account {fields[4]}. Its owner can "
                    "route events to an ff.EventRouter that names that account in senders=."
                )

        is_resource = isinstance(given, pulumi.Resource)
        place: Any = given
        return when_known(check, place.region if is_resource else place, self.region, self.account)

    def physical_name(self, role: str) -> Output[str]:
        """Known before the function exists, so that steps can name each other."""
        return self.bucket.bucket.apply(lambda bucket: function_name(self.name, bucket, role))

    def function_target(self, role: str) -> Target:
        if role not in self._function_targets:
            arn = self.arn("lambda", "function:", self.physical_name(role))
            self._function_targets[role] = own_target(self.name, "function", arn, self.bucket)
        return self._function_targets[role]

    def queue_target(self, queue: "aws.sqs.Queue") -> Target:
        return own_target(self.name, "queue", queue.arn, self.bucket, url=queue.url)

    def role(
        self,
        name: str,
        service: str,
        allowed: Sequence[Grant],
        *,
        settings: Settings | None = None,
        source_arn: Input[str] | None = None,
    ) -> "tuple[aws.iam.Role, aws.iam.RolePolicy]":
        trust: dict[str, Any] = {
            "Effect": "Allow",
            "Principal": {"Service": f"{service}.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
        if source_arn is not None:
            trust["Condition"] = {"ArnEquals": {"aws:SourceArn": source_arn}}
        role = self.add(
            aws.iam.Role,
            name,
            assume_role_policy=grants.document([trust]),
            permissions_boundary=(settings or self.settings).permissions_boundary,
            tags=self.tags(settings),
        )
        return role, self.role_policy(name, role.name, allowed)

    def role_policy(
        self, name: str, role: Input[str], allowed: Sequence[Grant]
    ) -> "aws.iam.RolePolicy":
        policy = grants.policy(f"{self.name}.{name}", allowed)
        return self.add(aws.iam.RolePolicy, name, role=role, policy=policy)

    def describe(self, entry: Target) -> None:
        """Write what the `fanfold` command needs, where it can find it without Pulumi."""
        self.manifest |= {"entry": entry.wired, "bucket": self.bucket.bucket}
        manifest = self.object(MANIFEST_KEY, content=json_text(self.manifest))
        path = parameter_path(pulumi.get_project(), pulumi.get_stack())
        pointer = {"project": pulumi.get_project(), "stack": pulumi.get_stack()}
        self.add(
            aws.ssm.Parameter,
            "parameter",
            # A component that replaces one of the same name exists beside it for a while.
            name=concat(path, "/", self.bucket.bucket),
            type="String",
            value=json_text({**pointer, "bucket": self.bucket.bucket}),
            tags=self.tags(),
            after=[manifest],
        )

    def object(self, key: str, **content: Any) -> "aws.s3.BucketObjectv2":
        return self.add(
            aws.s3.BucketObjectv2,
            *re.split("[/.]", key),
            bucket=self.bucket.bucket,
            key=key,
            tags=dict(list(self.tags().items())[:_OBJECT_TAGS]),
            # The provider's default tags would count towards that limit too.
            override_provider={"default_tags": {"tags": {}}},
            **content,
        )

    def stack_wide(self, name: str) -> tuple[str, pulumi.ResourceOptions]:
        """The name and options of a resource that the components of one provider share."""
        if self.program.is_hosted:
            return child_name(self.name, name), self.options()
        suffix = [self.provider.pulumi_resource_name] if self.provider else []
        return child_name(f"fanfold-{name}", *suffix), pulumi.ResourceOptions(
            provider=self.provider
        )

    def _look_up_place(self) -> tuple[Output[str], Output[str], Output[str]]:
        opts = pulumi.InvokeOptions(parent=self.component)
        # In a preview, a provider whose own config is unknown answers with nothing.
        unknown: Any = pulumi.UNKNOWN
        return (
            aws.get_partition_output(opts=opts).apply(lambda got: got.partition or unknown),
            aws.get_region_output(opts=opts).apply(lambda got: got.region or unknown),
            aws.get_caller_identity_output(opts=opts).apply(lambda got: got.account_id or unknown),
        )
