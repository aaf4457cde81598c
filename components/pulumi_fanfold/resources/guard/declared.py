"""A component of the program, and which deployed resources it takes over."""

import asyncio
from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import pulumi

from fanfold.contract.codec import digest
from fanfold.contract.names import FLOW_TAG
from fanfold.contract.storage import PAGE_ROWS
from pulumi_fanfold.pulumi_internals import possible_urns, value_if_known, value_or_none
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.deployed import Deployed, Part, State, split_urn
from pulumi_fanfold.resources.guard.expiry import rule_after
from pulumi_fanfold.resources.place import ProviderPlace, providers_in_use
from pulumi_fanfold.wiring.outputs import awaited

_REF_SECONDS = 10


class Child(NamedTuple):
    resource: pulumi.Resource
    type: str
    names: list[str]
    """Its name, and those that its aliases give."""
    inputs: Mapping[str, Any]
    has_late_alias: bool
    """An alias that is an Output, as a trigger's is, is not known until the update has begun."""


def providers_place(context: Context) -> ProviderPlace:
    return providers_in_use(context.program)[context.place.provider]


def _name_in(alias: object) -> str | None:
    if isinstance(alias, str):
        return split_urn(alias)[1]
    return alias.name if isinstance(alias, pulumi.Alias) and isinstance(alias.name, str) else None


class Declared:
    def __init__(
        self,
        component: pulumi.ComponentResource,
        name: str,
        opts: pulumi.ResourceOptions,
        state: State,
    ) -> None:
        self._component, self.name, self._parent, self.state = component, name, opts.parent, state
        names = {name, *map(_name_in, opts.aliases or ())}
        self.namesakes = [each for each in state.components if each.name in names]
        """Deployed components with its name or an alias. A constructor cannot await `deployed`."""
        self.children: list[Child] = []
        vars(component)["_declared"] = self

    @staticmethod
    def of(context: Context) -> "Declared | None":
        """None if there is no state to compare it with, as under Pulumi's own mocks."""
        return vars(context.children.parent).get("_declared")

    @property
    def context(self) -> Context:
        context: Context = vars(self._component)["_context"]
        return context

    @property
    def is_complete(self) -> bool:
        """False while its constructor runs, and if that failed."""
        return "ref" in vars(self._component)

    def add_child(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        """Record each child. This is a transformation, because only that sees a child's inputs."""
        if args.opts.parent is not self._component:
            return None
        aliases = [each for each in args.opts.aliases or () if isinstance(each, pulumi.Alias)]
        names = [args.name, *(each.name for each in aliases if isinstance(each.name, str))]
        is_late = any(isinstance(each, pulumi.Output) for each in args.opts.aliases or ())
        self.children.append(child := Child(args.resource, args.type_, names, args.props, is_late))
        if not args.type_.endswith(":BucketLifecycleConfiguration"):
            return None
        inputs = {**args.props, "rules": awaited(self._expiry_rules(child))}
        return pulumi.ResourceTransformationResult(inputs, args.opts)

    async def _expiry_rules(self, child: Child) -> Any:
        former, (for_data, *others) = await self.former(child), child.inputs["rules"]
        if former and former["rules"]:
            for_data = rule_after(former["rules"][0], for_data)
        return [for_data, *others]

    @cached_property
    def urns(self) -> Awaitable[list[str]]:
        """Its URN and its aliases."""
        urns = possible_urns(self._component, self._parent)
        return asyncio.ensure_future(urns)

    async def former(self, child: Child) -> Part | None:
        """What the engine will take for the same resource, by its own rule for aliases."""
        if not (state := self.state):
            return None
        for path, parent in map(split_urn, await self.urns):
            for name in child.names:
                was = parent + name[len(self.name) :] if name.startswith(self.name) else name
                if part := state.parts.get(f"{path}${child.type}::{was}"):
                    return part
        return None

    async def deployed(self) -> Deployed | None:
        """The component as it was before this update, if it takes over that one's bucket."""
        await self._component.urn.future()
        bucket = await self.former(self.children[0])
        return next((each for each in self.state.components if bucket in each.parts), None)

    @property
    def undecided_kinds(self) -> set[str]:
        """The kinds of child, such as "Queue", of which one does not know its former self yet."""
        aliased = {each.type.rpartition(":")[2] for each in self.children if each.has_late_alias}
        return aliased | set(self.context.children.later.values())

    async def successions(self) -> dict[Part, Child]:
        return {part: child for child in self.children if (part := await self.former(child))}

    async def place(self) -> tuple[str | None, str | None]:
        """Its provider's region and account. A preview may not know them."""
        place = providers_place(self.context)
        return await value_or_none(place.region), await value_or_none(place.account)

    async def replaces(self, owner: Deployed, part: Part, child: Child) -> bool:
        """Whether the child will replace its former self, as far as can be told beforehand."""
        region, account = await self.place()
        if region and owner.pointer.get("providers_region") not in (None, digest(region)):
            return True
        if account and owner.account not in ("", account):
            return True
        if part.kind == "Function":
            # A function is named after its component.
            if owner.name != self.name or self._stops_taking_events(owner, part, child):
                return True
            return await _leaves_its_flow(part, child)
        if part.kind == "StateMachine":
            return owner.name != self.name
        if part.kind == "Queue" and self._forgets_a_fanout(owner, part):
            return True
        is_fifo = child.inputs.get("fifo_queue") or False
        return isinstance(is_fifo, bool) and is_fifo != bool(part["fifoQueue"])

    def _stops_taking_events(self, owner: Deployed, function: Part, child: Child) -> bool:
        """Whether an asynchronous function is to read only a queue. That counts as a new one."""
        configs = (e for e in self.children if e.type.endswith(":FunctionEventInvokeConfig"))
        is_asynchronous = any(each.names[0] == child.names[0] for each in configs)
        return function["name"] in owner.failure_destinations and not is_asynchronous

    def _forgets_a_fanout(self, owner: Deployed, queue: Part) -> bool:
        """Whether the queue's reader will no longer unwrap the items from a fan-out's topic.

        That counts as a new queue. The reader's environment has the topic beside its bucket.
        """
        mappings = owner.of_kind("EventSourceMapping")
        readers = {m["functionName"] for m in mappings if m["eventSourceArn"] == queue["arn"]}
        wiring = str([f["environment"] for f in owner.of_kind("Function") if f["arn"] in readers])
        return any(
            f'"{topic["arn"]}":"{fanout.bucket}"' in wiring
            for fanout in self.state.components
            for topic in fanout.of_kind("Topic")
            if topic.name not in self.context.fanout_topics
        )

    async def surviving_arns(self) -> set[str]:
        """Wait for every child, and return their ARNs. A preview leaves out new children."""
        arns = set()
        await asyncio.gather(*self.context.children.later)
        for child in list(self.children):
            outputs = vars(child.resource)
            if "id" in outputs and (await value_if_known(outputs["id"]))[0] and "arn" in outputs:
                is_known, arn = await value_if_known(outputs["arn"])
                former = None if is_known else await self.former(child)
                arns.add(former["arn"] if former else arn)
        return arns


async def _leaves_its_flow(step: Part, child: Child) -> bool:
    """Whether a step stops admitting a component of its flow. That counts as a new step."""
    if not (before := step["tags"].get(FLOW_TAG)):
        return False
    tag = pulumi.Output.from_input(child.inputs["tags"].get(FLOW_TAG, ""))
    reading = asyncio.ensure_future(value_or_none(tag))
    # A component of this program has no ref until this check has passed, so do not wait for ever.
    await asyncio.wait([reading], timeout=_REF_SECONDS)
    after = reading.result() if reading.done() else None
    return after is not None and not set(before.split()) <= set(after.split())


def changes_to_or_from_all(part: Part, child: Child) -> bool:
    """An `All` keeps its members in rows of another kind, and its stream is filtered by kind."""
    old, new = part["filterCriteria"], child.inputs.get("filter_criteria")
    return bool(old and new) and (PAGE_ROWS in str(old)) != (PAGE_ROWS in str(new))
