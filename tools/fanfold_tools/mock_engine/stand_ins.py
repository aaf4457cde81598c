"""Stand-ins: outputs for the resources and look-ups that cannot be had on this machine."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fanfold.contract.suggest import suggest
from fanfold.contract.wiring import VARIABLE
from fanfold_tools.mock_engine.deployment import (
    DeployError,
    Deployment,
    Resource,
    StandIn,
    kind,
    short_token,
    snake_case,
)
from fanfold_tools.mock_engine.emulated import ATTACHED_BY, REROUTING, SOURCES, why_not_emulated
from fanfold_tools.mock_engine.naming import NAMING, invent
from fanfold_tools.mock_engine.placeholders import Placeholders
from fanfold_tools.mock_engine.pulumi_internals import declared_outputs, sdk_class

CONFIG_KEY = "fanfold-local:outputs"

_NAMING_ARGUMENTS = ("id", "arn", "url", "name", "bucket", "secretId", "functionName")


class StandIns:
    """Makes the stand-ins of one program, and lists them in its deployment."""

    def __init__(self, deployment: Deployment, earlier: Sequence[Deployment]) -> None:
        self._made = deployment.stand_ins
        self._deployments = [*earlier, deployment]
        self._configured = _configured(deployment)

    def why_needed(self, resource: Resource) -> str | None:
        """None for a resource that can be emulated. The reason may be empty."""
        if (reason := why_not_emulated(resource)) is not None:
            return reason
        for key, value in _values(resource, ATTACHED_BY.get(kind(resource), "")):
            for other in (each for one in self._deployments for each in one.stand_ins):
                if value in other.identifiers and not self._real(value):
                    return f"its {snake_case(key)} is the stand-in {other.label}"
        return None

    def _real(self, identifier: str, of_kind: str = "") -> Resource | None:
        """The resource of this name, id or ARN that is no stand-in, if one was made."""
        for deployment in self._deployments:
            for each in deployment.resources:
                fits = not each.is_stand_in and of_kind in ("", kind(each))
                if fits and identifier in _identifiers(kind(each), each.outputs):
                    return each
        return None

    def for_resource(self, resource: Resource, reason: str) -> dict[str, Any]:
        resource.is_stand_in = True
        cls = sdk_class(resource.type)
        placeholders = Placeholders(resource.type, resource.name, resource.region)
        given = self._given(resource.label, resource.name, cls)
        outputs = placeholders.outputs(cls) | invent(resource) | given
        if kind(resource) == "rds:Instance" and "endpoint" not in given:
            outputs["endpoint"] = f"{outputs['address']}:{outputs['port']}"
        self._add(resource.label, kind(resource), outputs, given, reason)
        return outputs

    def for_lookup(self, token: str, arguments: dict[str, Any], region: str) -> dict[str, Any]:
        function, cls = short_token(token), sdk_class(token)
        names = [arguments[key] for key in _NAMING_ARGUMENTS if isinstance(arguments.get(key), str)]
        of_kind = re.sub(r"^aws:(\w+)/\w+:get", r"\1:", token)
        label = " ".join([function, *names[:1]])
        placeholders = Placeholders(token, names[0] if names else function, region)
        given = self._given(label, function, cls)
        if names and not given and (real := self._real(names[0], of_kind)):
            return placeholders.outputs(cls) | real.outputs
        outputs = placeholders.outputs(cls) | arguments | given
        self._add(label, of_kind, outputs, given)
        return outputs

    def for_stack(self, reference: Resource) -> dict[str, Any] | None:
        """Another stack's exports. Nothing says what they are, so only config can give them."""
        name = reference.inputs["name"]
        if (given := self._configured.get(name)) is not None:
            reference.is_stand_in = True
            self._made.append(StandIn(f"StackReference {name}", frozenset(), is_configured=True))
        return given

    def _given(self, label: str, short: str, cls: type | None) -> dict[str, Any]:
        key = label if label in self._configured else short
        given = self._configured.get(key, {})
        if cls is None:
            return given
        known = {snake_case(name): name for name in ["id", *declared_outputs(cls)]}
        for name in given:
            if snake_case(name) not in known:
                raise DeployError(
                    f"{CONFIG_KEY} gives {key!r} the output {name!r}, which {label} does not "
                    f"have. {suggest(name, known)}"
                )
        return {known[snake_case(name)]: value for name, value in given.items()}

    def _add(
        self,
        label: str,
        of_kind: str,
        outputs: dict[str, Any],
        given: dict[str, Any],
        reason: str = "",
    ) -> None:
        # A value from config is meant to lead to something real.
        names = _identifiers(of_kind, {key: outputs[key] for key in outputs.keys() - given.keys()})
        if (stand_in := StandIn(label, names, reason, bool(given))) not in self._made:
            self._made.append(stand_in)


def accept(deployment: Deployment) -> None:
    """Check that the program's messages will travel here as on AWS, and list what differs."""
    if refusals := list(_refusals(deployment)):
        raise DeployError(
            f"This program cannot run on your machine, because its messages would not travel as "
            f"they do on AWS: {refusals[0]}. Declare the resource in the program, or in a stack "
            "that you deploy first, or leave it out of the stack that you run locally."
        )
    if text := notice(deployment):
        logging.getLogger("fanfold").warning(text)


def notice(deployment: Deployment) -> str:
    """One text that lists every stand-in, and every setting that has no effect."""
    lines = []
    if deployment.stand_ins:
        lines.append(
            f"These are stand-ins on this machine. The config {CONFIG_KEY} can give their outputs."
        )
    for each in sorted(deployment.stand_ins, key=lambda each: each.label):
        remark = "outputs from config" if each.is_configured else each.reason
        lines.append(f"  {each.label} ({remark})" if remark else f"  {each.label}")
    if partly := [each for each in deployment.resources if each.unapplied]:
        lines.append("These settings have no effect on this machine.")
        lines += sorted(f"  {each.label}: {', '.join(each.unapplied)}" for each in partly)
    # One config may serve several programs, so a key that is not used here is no error.
    labels = [each.label for each in deployment.stand_ins]
    known = {part for label in labels for part in (label, *label.split(" ", 1))}
    for key in sorted(_configured(deployment).keys() - known):
        advice = suggest(key, known) if known else "This program has none."
        lines.append(f"{CONFIG_KEY} names {key!r}, which is not a stand-in. {advice}")
    return "\n".join(lines)


def explanation(label: str) -> str:
    """What a handler is told when it calls a stand-in."""
    return (
        f"{label} is only a stand-in on this machine, so the call was not made. To use "
        f"something real in its place, give its outputs in the config {CONFIG_KEY}."
    )


def _refusals(deployment: Deployment) -> Iterator[str]:
    ours = [each for each in deployment.resources if each.is_fanfolds]
    reasons = {each.label: each.reason for each in deployment.stand_ins}
    of_a_source = tuple(f"its {snake_case(key)} " for key in SOURCES)
    polled = {value for part in ours for _, value in _values(part, "eventSourceArn")}
    for part in ours:
        reason = reasons[part.label] if part.is_stand_in else None
        if reason is not None and not reason.startswith(of_a_source):
            yield f"{part.label} cannot be made ({reason or 'it is not emulated'})"
        wiring = part.inputs.get("environment", {}).get("variables", {}).get(VARIABLE, "")
        for each in deployment.stand_ins if wiring else ():
            arns = {name for name in each.identifiers - polled if name.startswith("arn:")}
            if any(f'"{arn}"' in wiring for arn in arns):
                yield f"{part.label} sends to the stand-in {each.label}"
    for resource in deployment.resources:
        for _, value in _values(resource, REROUTING.get(kind(resource), "")):
            for part in ours if resource.is_stand_in else ():
                if value in _identifiers(kind(part), part.outputs):
                    yield f"{resource.label} is a stand-in, and acts on {part.label}"


def _values(resource: Resource, keys: str) -> Iterator[tuple[str, str]]:
    for key in keys.split():
        value = resource.inputs.get(key)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str):
                yield key, each


def _identifiers(of_kind: str, outputs: Mapping[str, Any]) -> frozenset[str]:
    """What a resource is known by. An output such as `bucket` may instead name another one."""
    keys = ["id", "arn", "url", "streamArn", "secretId"]
    if naming := NAMING.get(of_kind):
        keys.append(naming.key)
    values = map(outputs.get, keys)
    return frozenset(value for value in values if isinstance(value, str) and value)


def _configured(deployment: Deployment) -> dict[str, dict[str, Any]]:
    try:
        given = json.loads(deployment.config.get(CONFIG_KEY, "{}"))
        return {name: {**outputs} for name, outputs in given.items()}
    except (ValueError, TypeError, AttributeError):
        raise DeployError(
            f"{CONFIG_KEY} must map each stand-in's name to its outputs, such as "
            '{"orders-db": {"address": "127.0.0.1", "port": 5432}}.'
        ) from None
