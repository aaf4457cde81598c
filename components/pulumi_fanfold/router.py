"""`EventRouter`: EventBridge rules that send events on by their content."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.codec import digest
from fanfold.contract.names import RESERVED
from pulumi_fanfold import grants, intake, scopes
from pulumi_fanfold.asynchronous import AsyncFunctions
from pulumi_fanfold.component import Component
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.failures import admit, dead_letter_queue
from pulumi_fanfold.names import check_names
from pulumi_fanfold.outputs import after_checks, when_known
from pulumi_fanfold.parts import Parts
from pulumi_fanfold.patterns import Pattern, event_pattern
from pulumi_fanfold.targets import Target, arn_target, as_targets
from pulumi_fanfold.triggers import Trigger, bus_name
from pulumi_fanfold.worker import Job

_RULE_TARGETS = 5
_JSON_PATH = re.compile(r"(?=.{1,256}$)\$(\.[\w:/-]+|\[\d+\])*")
_EVERYTHING = {"source": [{"prefix": ""}]}


@dataclass(frozen=True)
class Route:
    """Sends the `detail` of each event that matches `pattern` to `to`.

    :param transform: Send an object of these fields instead, each a JSONPath into the event,
        such as `{"order": "$.detail.id"}`.
    """

    pattern: Pattern
    to: Any
    transform: Mapping[str, str] | None = None


class EventRouter(Component):
    """One rule for each route, each target with retries and a DLQ.

    :param bus: A bus to listen on, such as a partner's. Without it, the router makes its own.
    :param senders: The ids of other accounts that may put events on the router's own bus.
    :param to: Gets every event, whatever the routes say.
    """

    bus: "aws.cloudwatch.EventBus | Input[str]"

    def __init__(
        self,
        name: str,
        routes: Mapping[str, Route],
        bus: "aws.cloudwatch.EventBus | Input[str] | None" = None,
        senders: Sequence[str] = (),
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_names(name, "routes", routes)
        _check_senders(name, senders, bus)
        everything = {} if to is None else {f"{RESERVED}everything": Route(_EVERYTHING, to)}
        checked = {
            key: _CheckedRoute(f"{name}.{key}", r) for key, r in {**routes, **everything}.items()
        }
        triggers = intake.checked(name, triggers)
        parts = self._begin("EventRouter", name, None, settings, opts)

        if bus is None:
            own_name = parts.physical_name("bus")
            bus = parts.add(aws.cloudwatch.EventBus, "bus", name=own_name, tags=parts.tags())
        self.bus = bus
        nearby = parts.check_nearby("its bus", bus)
        listened: Input[str] = after_checks(bus_name(f"{name}: bus", bus), nearby)
        arn = parts.arn("events", "event-bus/", listened)
        if senders:
            _admit_senders(parts, listened, arn, senders)
        functions = AsyncFunctions(parts)
        parts.manifest["routes"] = {}
        for key, route in checked.items():
            _create_route(parts, functions, key, route, listened)
        functions.finish()
        entry = replace(arn_target(name, "bus", arn, router=True), is_ours=True)
        intake.connect(parts, triggers, entry)
        self._finish(entry)


class _CheckedRoute:
    def __init__(self, subject: str, route: Route) -> None:
        if not isinstance(route, Route):
            raise TypeError(f"{subject} must be ff.Route(pattern, to=…).")
        pattern = event_pattern(f"{subject}: pattern", route.pattern)
        self.transform = {
            field: _as_jmespath(f"{subject}: transform[{field!r}]", path)
            for field, path in (route.transform or {}).items()
        }
        self.targets = as_targets(subject, route.to)
        if self.transform and any(t.kind == "bus" and not t.is_ours for t in self.targets):
            raise ValueError(f"{subject}: a route passes whole events to a bus, with no transform.")
        # Only our sender knows how a component is entered. And EventBridge's own transformer
        # does not escape what it extracts, so a quote in an event could rewrite the payload.
        self.by_function = [t for t in self.targets if t.is_ours or self.transform]
        self.direct = [t for t in self.targets if not (t.is_ours or self.transform)]
        if not 0 < len(self.direct) + bool(self.by_function) <= _RULE_TARGETS:
            raise ValueError(
                f"{subject}: a route takes 1 to {_RULE_TARGETS} targets, with all of its "
                "components counting as one. For more, add a route with the same pattern."
            )
        self.pattern = after_checks(
            pattern,
            [when_known(scopes.none_open, subject, "a route", t.joins) for t in self.targets],
            [_check_deliverable(subject, target) for target in self.direct],
        )


def _as_jmespath(subject: str, path: object) -> str:
    if not (isinstance(path, str) and _JSON_PATH.fullmatch(path)):
        raise ValueError(
            f"{subject} is {path!r}, but must be a JSONPath of names and indexes, "
            'such as "$.detail.items[0].id".'
        )
    return re.sub(r"\.([^.\[]+)", r'."\1"', path).replace("$", "@", 1)


def _create_route(
    parts: Parts, functions: AsyncFunctions, key: str, route: _CheckedRoute, bus: Input[str]
) -> None:
    targets = {f"{t.kind}-{digest(t.name)[:8]}": t for t in route.direct}
    if len(targets) < len(route.direct):
        raise ValueError(f"{parts.name}.{key}: two targets have one name; give each its own route.")
    if route.by_function:
        settings, options = parts.helper_settings(key, None), {"transform": route.transform}
        job = Job(key, "step", settings, to=route.by_function, options=options)
        targets["function"] = functions.add(job, [])
    dlq = parts.dead_letter_queues.get(key) or dead_letter_queue(parts, key)
    rule = intake.create_rule(parts, key, route.pattern, bus)
    admit(parts, (key, "dlq"), dlq, [("events", rule.arn)])
    # A role, because a policy on someone else's queue would replace theirs.
    allowed = [target.grant for target in targets.values()]
    role, _ = parts.role(f"{RESERVED}rule-{key}", "events", allowed, source_arn=rule.arn)
    ready = list(parts.resources)
    for label, target in targets.items():
        # Only a bus can be in another region.
        nearby = parts.check_nearby(f"{key}'s target", None if target.kind == "bus" else target.arn)
        one_group = when_known(
            lambda arn: {"message_group_id": "fanfold"} if arn.endswith(".fifo") else None,
            target.arn,
        )
        parts.add(
            aws.cloudwatch.EventTarget,
            key,
            label,
            rule=rule.name,
            event_bus_name=bus,
            arn=after_checks(target.arn, nearby),
            role_arn=role.arn,
            sqs_target=one_group if target.kind == "queue" else None,
            # EventBridge refuses a retry policy for a bus.
            retry_policy=None if target.kind == "bus" else intake.DELIVERY_RETRIES,
            dead_letter_config={"arn": dlq.arn},
            input_path=None if target.is_ours or target.kind == "bus" else "$.detail",
            after=ready,
        )
    parts.manifest["routes"][key] = {
        "transform": route.transform,
        "to": [{"name": t.name, "target": t.wired} for t in route.targets],
    }


def _check_deliverable(subject: str, target: Target) -> Any:
    resource = target.resource
    if not isinstance(resource, aws.sqs.Queue | aws.sns.Topic):
        return None

    def check_key(key: str | None) -> None:
        if grants.is_aws_managed(key):
            raise ValueError(
                f"{subject}: {target.name} is encrypted with {key}, which EventBridge may not "
                "use. Use a KMS key of your own or, for a queue, sqs_managed_sse_enabled=True."
            )

    def check_fifo(fifo: bool | None, by_content: bool | None) -> None:
        if fifo and not (target.kind == "queue" and by_content):
            raise ValueError(
                f"{subject}: of FIFO targets, EventBridge delivers only to a queue with "
                f"content_based_deduplication, which {target.name} is not. "
                "Route to ff.BufferedWorker(fifo=True) instead."
            )

    fifo = resource.fifo_queue if isinstance(resource, aws.sqs.Queue) else resource.fifo_topic
    return [
        when_known(check_key, resource.kms_master_key_id),
        when_known(check_fifo, fifo, resource.content_based_deduplication),
    ]


def _check_senders(name: str, senders: Sequence[str], bus: object) -> None:
    if senders and bus is not None:
        raise ValueError(
            f"{name}: senders needs the router's own bus. A bus has one policy, so the owner of "
            "the given one must allow them."
        )
    for account in senders:
        if not (isinstance(account, str) and re.fullmatch(r"\d{12}", account)):
            raise ValueError(f"{name}: senders has {account!r}; give ids of 12 digits, as text.")


def _admit_senders(parts: Parts, bus: Input[str], arn: Input[str], senders: Sequence[str]) -> None:
    roots = when_known(
        lambda a: [f"arn:{a.split(':')[1]}:iam::{s}:root" for s in sorted(senders)], arn
    )
    statement = {
        "Sid": "senders",
        "Effect": "Allow",
        "Principal": {"AWS": roots},
        "Action": "events:PutEvents",
        "Resource": arn,
    }
    policy = grants.document([statement])
    parts.add(aws.cloudwatch.EventBusPolicy, "senders", event_bus_name=bus, policy=policy)
