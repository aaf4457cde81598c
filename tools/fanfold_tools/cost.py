"""Estimates what a program costs, from its components' manifests."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fanfold.contract.limits import MAX_PAYLOAD_BYTES
from fanfold.contract.suggest import suggest
from fanfold_tools.cost_calls import STREAM_BATCH, Meter
from fanfold_tools.cost_walk import Walk
from fanfold_tools.discovery import Manifest, OperationError, declared_components
from fanfold_tools.prices import ALARM_PER_MONTH, dollars

if TYPE_CHECKING:
    from fanfold_tools.mock_engine.engine import Run

# Lambda keeps up to five long polls of 20 seconds open on a quiet queue, 730 hours a month.
IDLE_POLLS = 5 * 730 * 3600 / 20

ASSUMPTIONS = (
    "Each fan-out and loop handles that many items in all, and one message starts it. A program "
    "with neither gets that many messages, one at a time.",
    "Nothing fails or is dropped, and a handler's result is as large as an item.",
    f"A queue's batches are full, and a table's stream delivers {STREAM_BATCH} rows at a time. "
    "A slow trickle costs more.",
    "Messages take a pipeline's full route, and are shared evenly among a router's routes. "
    "A Window or a When makes one group.",
    "Left out: Lambda's duration, logs, storage, handlers' own calls, other stacks' components "
    "and the free tier.",
    "Step Functions is derived from its billing rules. It has no join by key, so for Count, "
    "Window and When only the handlers are counted.",
    "Prices are us-east-1 list prices, not confirmed against AWS's price list.",
)


@dataclass(frozen=True)
class ComponentCost:
    name: str
    kind: str
    calls: dict[str, float]
    dollars: float
    alarms: int
    polled_queues: int
    idle_dollars_per_month: float


@dataclass(frozen=True)
class Estimate:
    items: int
    item_bytes: int
    entries: list[str]
    components: list[ComponentCost]
    step_functions: dict[str, float]
    """Dollars: as a "standard" workflow, and "batched" by Distributed Map and Express."""

    @property
    def dollars(self) -> float:
        return sum(each.dollars for each in self.components)

    @property
    def idle_dollars_per_month(self) -> float:
        return sum(each.idle_dollars_per_month for each in self.components)

    @property
    def calls(self) -> dict[str, float]:
        meter = Meter()
        for each in self.components:
            meter.add(1, each.calls)
        return dict(meter.calls)

    def as_json(self) -> dict[str, Any]:
        return {
            "dollars": self.dollars,
            "idle_dollars_per_month": self.idle_dollars_per_month,
            **asdict(self),
            "assumptions": list(ASSUMPTIONS),
        }

    def table(self) -> RenderableType:
        numbers = ("For the items", "Idle, a month", "Alarms", "Polled queues")
        table = Table(
            "Component",
            *(Column(name, justify="right") for name in numbers),
            title=f"{self.items:,} items of {self.item_bytes:,} bytes",
        )
        for each in self.components:
            money = _money(each.dollars), _money(each.idle_dollars_per_month)
            table.add_row(Text(each.name), *money, str(each.alarms), str(each.polled_queues))
        table.add_section()
        table.add_row(
            "fanfold", _money(self.dollars), _money(self.idle_dollars_per_month), style="bold"
        )
        table.add_row("Step Functions, Standard", _money(self.step_functions["standard"]))
        table.add_row("Step Functions, batched or Express", _money(self.step_functions["batched"]))
        return Group(table, *(Text(f"- {line}", style="dim") for line in ASSUMPTIONS))


def _money(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}"


def estimate(
    run: "Run", items: int, item_bytes: int = 200, *, items_at: Mapping[str, int] | None = None
) -> Estimate:
    """The estimate for a program that `mock_program` has run."""
    return estimate_manifests(declared_components(run), items, item_bytes, items_at=items_at)


def estimate_manifests(
    manifests: Iterable[Manifest] | Mapping[str, Manifest],
    items: int,
    item_bytes: int = 200,
    *,
    items_at: Mapping[str, int] | None = None,
) -> Estimate:
    """`items_at` gives some fan-outs, loops or entries another number of items, by name."""
    given = manifests.values() if isinstance(manifests, Mapping) else manifests
    ordered = sorted(given, key=lambda manifest: manifest["name"])
    counts = {manifest["name"]: items for manifest in ordered}
    _check(counts, items_at or {}, item_bytes)
    walk = Walk(ordered, {**counts, **(items_at or {})}, item_bytes)
    return Estimate(
        items,
        item_bytes,
        [manifest["name"] for manifest in walk.entries],
        [_component(manifest, walk.meters[manifest["name"]]) for manifest in ordered],
        {
            "standard": dollars(walk.workflows.standard.calls),
            "batched": dollars(walk.workflows.express.calls),
        },
    )


def _check(counts: Mapping[str, int], items_at: Mapping[str, int], item_bytes: int) -> None:
    if not counts:
        raise OperationError("The program has no fanfold component, so there is nothing to price.")
    for name in items_at.keys() - counts.keys():
        raise OperationError(f"The program has no component {name!r}. {suggest(name, counts)}")
    for count in (*counts.values(), *items_at.values()):
        if count < 1:
            raise OperationError(f"The number of items is {count:,}, but must be 1 or more.")
    if not 1 <= item_bytes <= MAX_PAYLOAD_BYTES:
        raise OperationError(
            f"An item's size is {item_bytes:,} bytes, but must be 1 to {MAX_PAYLOAD_BYTES:,}."
        )


def _component(manifest: Manifest, meter: Meter) -> ComponentCost:
    calls = {name: units for name, units in sorted(meter.calls.items()) if units}
    polled = sum(queue["is_read"] for queue in manifest["queues"].values())
    polled += sum(label.startswith("queue:") for label in manifest["triggers"])
    idle = manifest["alarms"] * ALARM_PER_MONTH + polled * dollars({"sqs": IDLE_POLLS})
    return ComponentCost(
        manifest["name"], manifest["kind"], calls, dollars(calls), manifest["alarms"], polled, idle
    )
