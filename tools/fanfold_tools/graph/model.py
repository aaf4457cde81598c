"""The boxes and arrows of one or more stacks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fanfold.contract.names import RESERVED, child_name
from fanfold_tools.discovery import Manifest, component_at
from fanfold_tools.history import Activities
from fanfold_tools.joins import OpenJoin
from fanfold_tools.letters import DeadLetter
from fanfold_tools.wording import by_error, counted, describe_join

_MOST_JOINS = 20


class Live(NamedTuple):
    activities: Activities
    letters: Sequence[DeadLetter]
    joins: Sequence[OpenJoin]


class Row(NamedTuple):
    text: str
    detail: str = ""
    is_failing: bool = False


@dataclass
class Node:
    id: str
    title: str
    kind: str
    is_component: bool = False
    rows: list[Row] = field(default_factory=list)

    @property
    def is_failing(self) -> bool:
        return any(row.is_failing for row in self.rows)


class Edge(NamedTuple):
    start: str
    end: str
    label: str = ""


@dataclass
class Graph:
    title: str
    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    problems: list[tuple[str, str, str]] = field(default_factory=list)  # where, what, and why


def build(title: str, manifests: Sequence[Manifest], live: Live | None = None) -> Graph:
    graph, ids = Graph(title), dict[object, str]()

    def node(key: object, name: str, kind: str, rows: list[Row] | None = None) -> str:
        if key not in ids:
            ids[key] = f"n{len(ids)}"
            graph.nodes.append(Node(ids[key], name, kind, rows is not None, rows or []))
        return ids[key]

    for each in manifests:
        node(each["bucket"], each["name"], _kind(each), list(_rows(each, live)))
    for each in manifests:
        this = ids[each["bucket"]]
        for number, trigger in enumerate(each["triggers"]):
            kind, _, name = trigger.partition(": ")
            # A fan-out's topic is the only one that is named so.
            fanouts = [m for m in manifests if name == child_name(m["name"], "topic")]
            if kind == "topic" and fanouts:
                graph.edges.append(Edge(ids[fanouts[0]["bucket"]], this, "topic"))
            else:
                graph.edges.append(Edge(node((this, number), name, kind), this))
        routes = {name: route["to"] for name, route in each.get("routes", {}).items()}
        for route, targets in {"": each["to"], **routes}.items():
            for to in targets:
                ours, target = component_at(manifests, to), to["target"]
                kind = "another stack" if target.get("bucket") else target["kind"]
                end = ids[ours["bucket"]] if ours else node(target["arn"], to["name"], kind)
                graph.edges.append(Edge(this, end, route.removeprefix(RESERVED)))
    if live:
        graph.problems += [
            (each.where, counted(len(each.letters), "dead letter"), each.error)
            for each in by_error(live.letters)
        ]
        graph.problems += [
            (join.component, "open join", describe_join(join)) for join in live.joins[:_MOST_JOINS]
        ]
    return graph


def _kind(manifest: Manifest) -> str:
    kind = str(manifest["kind"])
    if kind == "Reducer":
        return f"{kind}: {manifest['functions']['join']['options']['strategy'].capitalize()}"
    return f"{kind}: FIFO" if manifest["entry"]["arn"].endswith(".fifo") else kind


def _rows(manifest: Manifest, live: Live | None) -> Iterator[Row]:
    name, functions = manifest["name"], manifest["functions"]
    letters = Counter(e.function for e in (live.letters if live else ()) if e.component == name)
    usual = ["load", "join", "condition", "worker", "handler", "finish", "on_error"]
    order = manifest.get("steps") or manifest.get("branches") or manifest.get("routes") or usual
    for role in dict.fromkeys([*order, *letters]):
        handler = functions.get(role, {}).get("handler")
        activity = live.activities.get((name, role)) if live else None
        if count := letters[role]:
            worked = [f"{activity.outcomes['ok']:,} ok"] if activity else []
            yield Row(role, ", ".join([*worked, f"{count:,} dead"]), is_failing=True)
        elif activity:
            yield Row(role, str(activity))
        elif handler or ("routes" in manifest and not role.startswith(RESERVED)):
            yield Row(role, ".".join(handler[1:]) if handler and not live else "")
    if joins := [join for join in (live.joins if live else ()) if join.component == name]:
        one = joins[0] if len(joins) == 1 and joins[0].total else None
        detail = f"{one.arrived:,} of {one.total:,}" if one else counted(len(joins), "group")
        yield Row("open", detail, any(join.is_stuck for join in joins))
