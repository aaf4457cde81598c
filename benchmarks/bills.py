"""What a fan-out and a pipeline cost beside Step Functions."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import baselines
import rig
from report import Goal, table

from app.work import item
from fanfold_tools import local_stack
from fanfold_tools.cost.estimate import estimate
from fanfold_tools.cost.prices import Calls, dollars
from fanfold_tools.local.stack import LocalStack
from fanfold_tools.mock_engine.mocks import mock_program

MILLION = 1_000_000
FEW, MANY, MESSAGES = 1000, 10_000, 100
# A function of this size has one whole core, so a second of CPU costs as much at any smaller one.
GB_PER_CORE = 1769 / 1024
# Each case has components of its own, so that its logs and peak memory are its own.
FAN_OUTS = {
    "tens": ("fanfold, `batch_size: 10`", MANY, {"batch_size": 10}),
    "hundreds": ("fanfold, `batch_size: 100`", MANY, {"batch_size": 100}),
    "thousands": ("fanfold, `batch_size: 1000`", 5 * MANY, {"batch_size": 1000}),
    "ones": ("fanfold, `batch_size: 1`", FEW, {"batch_size": 1}),
    "piped": ("fanfold, five steps in place of the worker", FEW, {"steps": 5}),
}


def per_million(calls: Calls, items: int) -> float:
    return dollars(calls) * 1e6 / items


def billed(calls: Calls) -> dict[str, float]:
    return {name: units for name, units in calls.items() if dollars({name: units})}


def fanout() -> Iterator[Goal]:
    def program() -> None:
        rig.probe_functions()
        results = rig.results()
        for name, (_, _, settings) in FAN_OUTS.items():
            rig.fan_out(name, results, **settings)

    with local_stack(program) as stack:
        bills = {name: _bill(stack, name) for name in FAN_OUTS}
        peaks = {name: rig.usage(stack, name) for name in ("tens", "hundreds", "thousands")}
        # No more than this fits the 256 KB of an execution's input.
        items = [item(number) for number in range(FEW)]
        inline = per_million(
            baselines.execute(stack.deploy(baselines.program), "map", [items]), FEW
        )
    batched = {n: dollars(baselines.distributed_map(MILLION, n)) for n in (10, 100, 1000)}
    table(
        "Fan-out, worker and join: dollars per million items",
        ["", "items run", "calls", "`fanfold cost`", "own CPU", "logs"],
        [
            *(
                [label, f"{count:,}", *(f"{price:.3f}" for price in bills[name])]
                for name, (label, count, _) in FAN_OUTS.items()
            ),
            ["Map, one item a task", f"{FEW:,}", f"{inline:.3f}", "", "", ""],
            *(
                [f"Distributed Map, batches of {n:,} (derived)", "", f"{price:.3f}", "", "", ""]
                for n, price in batched.items()
            ),
        ],
    )
    table(
        "Peak resident MB",
        ["", *(FAN_OUTS[name][0] for name in peaks)],
        [
            [f"`{key}`", *(f"{each[key].peak_mb:.0f}" for each in peaks.values())]
            for key in peaks["tens"]
        ],
    )
    tens, hundreds = bills["tens"], bills["hundreds"]
    yield Goal("Dollars per million items, at 10", tens.calls, "${:.2f}", 0.45, 0.35)
    yield Goal("Times cheaper than Map", inline / tens.calls, "{:.0f}", 15, 25, True)
    for size, name, must, aim in (100, "hundreds", 1, 0.5), (1000, "thousands", None, 1):
        share = bills[name].calls / batched[size]
        yield Goal(f"Share of Distributed Map's price, at {size:,}", share, "{:.2f}", must, aim)
    yield Goal("Logs and own CPU, at 100", hundreds.logs + hundreds.cpu, "${:.3f}", 0.05, 0.02)


class _Bill(NamedTuple):
    """In dollars per million items."""

    calls: float
    estimated: float
    cpu: float
    logs: float


def _bill(stack: LocalStack, name: str) -> _Bill:
    _, items, settings = FAN_OUTS[name]
    calls = rig.run(stack, name, items).calls
    alone = mock_program(lambda: rig.fan_out(name, rig.results(), **settings))
    used = rig.usage(stack, name).values()
    columns = (
        calls,
        estimate(alone, items).calls,
        {"lambda:GBSeconds": sum(each.cpu_seconds for each in used) * GB_PER_CORE},
        {"logs:Megabytes": sum(each.log_bytes for each in used) / 2**20},
    )
    return _Bill(*(per_million(each, items) for each in columns))


def pipeline() -> Iterator[Goal]:
    def program() -> None:
        rig.pipeline("chain", baselines.STEPS)

    messages = [item(number) for number in range(MESSAGES)]
    with local_stack(program) as stack:
        before = rig.calls_so_far(stack)
        for message in messages:
            stack.send("chain", message)
        stack.wait(rig.PATIENCE)
        ours: Counter[str] = stack.calls() - before
        if letters := stack.dead_letters():
            raise RuntimeError(f"The pipeline failed: {letters[0].error}")
        standard = baselines.execute(stack.deploy(baselines.program), "chain", messages)
    express = {name: units * MESSAGES for name, units in baselines.express_chain().items()}
    cases: dict[str, Calls] = {"fanfold": ours, "Standard": standard, "Express (derived)": express}
    price = {name: per_million(calls, MESSAGES) for name, calls in cases.items()}
    per_step = {
        name: sum(n for unit, n in billed(calls).items() if "Seconds" not in unit)
        / (MESSAGES * baselines.STEPS)
        for name, calls in cases.items()
    }
    table(
        "A chain of five steps",
        ["", "billable calls per step", "dollars per million messages"],
        [[name, f"{per_step[name]:.2f}", f"{price[name]:.2f}"] for name in cases],
    )
    yield Goal("Pipeline: billable calls per step", per_step["fanfold"], "{:.2f}", 1)
    for name in ("Standard", "Express (derived)"):
        ratio = price[name] / price["fanfold"]
        yield Goal(f"Pipeline: times cheaper than {name}", ratio, "{:.1f}", 1, None, True)
