"""Follows a program's messages from component to component, and meters each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fanfold.contract.names import RESERVED
from fanfold.contract.wiring import Target
from fanfold_tools.cost_calls import Flow, Meter
from fanfold_tools.cost_workflows import Workflows
from fanfold_tools.discovery import Manifest

TAKE_LISTS = ("SprayFanout", "LoopingStateMachine")


class Walk:
    def __init__(
        self, manifests: Sequence[Manifest], items: Mapping[str, int], item_bytes: int
    ) -> None:
        self.items, self.item_bytes = items, item_bytes
        self.meters: defaultdict[str, Meter] = defaultdict(Meter)
        self.workflows = Workflows()
        self._by_arn = {manifest["entry"]["arn"]: manifest for manifest in manifests}
        fed = {each["name"] for manifest in manifests for each in self._next(manifest)}
        self.entries = [manifest for manifest in manifests if manifest["name"] not in fed]
        for manifest in self.entries:
            self._enter(manifest)

    def _next(self, manifest: Manifest) -> Iterator[Manifest]:
        arns = (target.arn for target in _targets(manifest))
        return (self._by_arn[arn] for arn in arns if arn in self._by_arn)

    def _leads_to_a_list(self, manifest: Manifest) -> bool:
        if manifest["kind"] in TAKE_LISTS:
            return True
        gathers = manifest["kind"] == "Reducer" and not manifest["entry"].get("open")
        return not gathers and any(map(self._leads_to_a_list, self._next(manifest)))

    def _enter(self, manifest: Manifest) -> None:
        name, has_list = manifest["name"], self._leads_to_a_list(manifest)
        flow, meter = Flow(1 if has_list else self.items[name], self.item_bytes), self.meters[name]
        self.workflows.start(flow.messages, has_map=has_list)
        roles = [role for role, each in manifest["functions"].items() if each["entry"] == "intake"]
        if not roles and manifest["kind"] == "Reducer" and manifest["triggers"]:
            roles = ["join"]
        if roles:
            meter.deliver(flow)
            flow = meter.consume(flow, manifest["queues"][roles[0]]["batch_size"])
        elif manifest["kind"] in TAKE_LISTS and not manifest["functions"]["load"]["handler"]:
            is_state = manifest["functions"]["load"]["options"].get("until")
            flow = flow._replace(size=self.item_bytes * (1 if is_state else self.items[name]))
        meter.send(Target(**manifest["entry"]), flow)
        self._visit(manifest, flow, ())

    def _visit(self, manifest: Manifest, flow: Flow, children: tuple[float, ...]) -> None:
        """`children` holds, for each open scope, the child executions of its Distributed Map."""
        name, functions = manifest["name"], manifest["functions"]
        meter, workflows = self.meters[name], self.workflows
        passed = flow._replace(size=self.item_bytes, together=1, objects=0)
        meter.read_members(flow)

        def task(role: str, messages: float, scopes: tuple[float, ...] = children) -> bool:
            if has_handler := bool(functions.get(role, {}).get("handler")):
                workflows.task(messages, scopes[-1] if scopes else 0)
            return has_handler

        match manifest["kind"]:
            case "ComposablePipeline":
                meter.invoke(passed._replace(messages=flow.messages * (len(manifest["steps"]) - 1)))
                for step in manifest["steps"]:
                    task(step, flow.messages)
            case "Parallel":
                passed = passed._replace(
                    messages=flow.messages * len(manifest["branches"]),
                    groups=(*flow.groups, flow.messages),
                )
                meter.invoke(passed._replace(size=flow.size))
                for branch in manifest["branches"]:
                    task(branch, flow.messages)
                children = (*children, children[-1] * len(manifest["branches"]) if children else 0)
            case "SprayFanout":
                total = max(self.items[name], flow.messages)
                passed = passed._replace(messages=total, groups=(*flow.groups, flow.messages))
                meter.publish(flow.messages, passed)
                batch_size = manifest["queues"].get("worker", {}).get("batch_size")
                if batch_size:
                    meter.deliver(passed)
                    passed = meter.consume(passed, batch_size)
                else:
                    meter.add(total, {"lambda:Invoke": 1})
                task("load", flow.messages)
                children = (*children, workflows.map(flow.messages, total, batch_size or 1))
                task("worker", total, children)
            case "LoopingStateMachine":
                options, total = (
                    functions["worker"]["options"],
                    max(self.items[name], flow.messages),
                )
                outcome = meter.loop(flow.messages, Flow(total, self.item_bytes), options)
                task("load", flow.messages)
                steps = workflows.map(flow.messages, total, options["items_per_step"])
                task("worker", total, (steps,))
                if task("finish", flow.messages):
                    meter.read_members(outcome)
                else:
                    passed = outcome._replace(groups=flow.groups)
            case "Reducer":
                options = functions["join"]["options"]
                if options["strategy"] != "all":
                    passed = meter.join_keyed(flow, options)
                    task("condition", flow.messages)
                else:
                    # With no fan-out in this program, the items are those of one elsewhere.
                    scoped = flow._replace(groups=flow.groups or (1,))
                    passed, children = meter.join_all(scoped, options["deadline"]), children[:-1]
                if task("handler", passed.messages, children):
                    meter.read_members(passed)
                    passed = passed._replace(size=self.item_bytes, objects=0)
            case "BufferedWorker":
                batches = meter.consume(flow, manifest["queues"]["worker"]["batch_size"])
                is_fifo = Target(**manifest["entry"]).fifo
                passed = passed._replace(together=1 if is_fifo else batches.together)
                task("worker", flow.messages)
            case "EventRouter":
                self._route(manifest, passed, children)
                return
        for target in _targets(manifest):
            self._send(meter, target, passed, children)

    def _route(self, manifest: Manifest, flow: Flow, children: tuple[float, ...]) -> None:
        meter, routes = self.meters[manifest["name"]], manifest["routes"]
        # `to=` is a route too, with a reserved name, and it takes every event.
        named = [key for key in routes if not key.startswith(RESERVED)]
        for key, route in routes.items():
            share = flow._replace(messages=flow.messages / (len(named) if key in named else 1))
            if key in manifest["functions"]:
                meter.invoke(share)
            for each in route["to"]:
                self._send(meter, Target(**each["target"]), share, children)

    def _send(self, meter: Meter, target: Target, flow: Flow, children: tuple[float, ...]) -> None:
        meter.send(target, flow)
        if target.arn in self._by_arn:
            self._visit(self._by_arn[target.arn], flow, children)


def _targets(manifest: Manifest) -> list[Target]:
    senders = [manifest, *manifest.get("routes", {}).values()]
    return [Target(**each["target"]) for sender in senders for each in sender["to"]]
