"""What a fan-out and a pipeline cost beside Step Functions, and how a fan-out scales."""

import statistics
from collections import Counter
from collections.abc import Iterator

import baselines
import rig
from report import Goal, table

from app.work import item
from fanfold_tools import local_stack
from fanfold_tools.cost.estimate import estimate
from fanfold_tools.cost.prices import Calls, dollars
from fanfold_tools.local.stack import LocalStack
from fanfold_tools.mock_engine.mocks import mock_program

FEW, MANY, MESSAGES, DELAY_RUNS = 1000, 10_000, 100, 7
# A function of this size has one whole core, so a second of CPU costs as much at any smaller one.
GB_PER_CORE = 1769 / 1024
# Each case has components of its own, so that its logs and peak memory are its own.
FAN_OUTS = {
    "tens": ("fanfold, `batch_size: 10`", MANY, {"batch_size": 10}),
    "hundreds": ("fanfold, `batch_size: 100`", MANY, {"batch_size": 100}),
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
        rig.fan_out("few", results, batch_size=10)
        for name, (_, _, settings) in FAN_OUTS.items():
            rig.fan_out(name, results, **settings)

    with local_stack(program) as stack:
        calls = {name: rig.run(stack, name, case[1]).calls for name, case in FAN_OUTS.items()}
        calls["few"] = rig.run(stack, "few", FEW).calls
        # No more than this fits the 256 KB of an execution's input.
        items = [item(number) for number in range(FEW)]
        inline = per_million(
            baselines.execute(stack.deploy(baselines.program), "map", [items]), FEW
        )
        batched = {n: per_million(baselines.distributed_map(MANY, n), MANY) for n in (10, 100)}
        others = [
            ("Map, one item a task", FEW, inline),
            *((f"Distributed Map, batches of {n} (derived)", MANY, batched[n]) for n in batched),
        ]
        table(
            "Fan-out, worker and join: dollars per million items",
            ["", "items run", "calls", "`fanfold cost`", "own CPU", "own wall time", "logs"],
            [
                *(_bill(stack, name, calls[name]) for name in FAN_OUTS),
                *([label, f"{n:,}", f"{price:.2f}", *[""] * 4] for label, n, price in others),
            ],
        )
        table(
            "Where the money goes, at `batch_size: 10`",
            ["unit", "per item", "dollars per million items"],
            [
                [f"`{name}`", f"{units / MANY:.4f}", f"{per_million({name: units}, MANY):.3f}"]
                for name, units in sorted(billed(calls["tens"]).items())
            ],
        )
        tens, hundreds = (per_million(calls[name], MANY) for name in ("tens", "hundreds"))
        yield Goal("Fan-out, worker and `All`, per million items", tens, "${:.2f}", 1.5, 1)
        for measure, ratio, must, aim in (
            ("Times cheaper than Map", inline / tens, 15, 25),
            ("Times cheaper than Distributed Map, batches of 10", batched[10] / tens, 1, 2.5),
            (
                "Times cheaper than Distributed Map, batches of 100",
                batched[100] / hundreds,
                None,
                1,
            ),
        ):
            yield Goal(measure, ratio, "{:.2f}", must, aim, higher_is_better=True)
        yield from _growth(stack, calls["few"], calls["tens"])


def _bill(stack: LocalStack, name: str, calls: Calls) -> list[str]:
    label, items, settings = FAN_OUTS[name]
    alone = mock_program(lambda: rig.fan_out(name, rig.results(), **settings))
    used = rig.usage(stack, name).values()
    columns = (
        calls,
        estimate(alone, items).calls,
        {"lambda:GBSeconds": sum(each.cpu_seconds for each in used) * GB_PER_CORE},
        {"lambda:GBSeconds": sum(each.gb_seconds for each in used)},
        {"logs:Megabytes": sum(each.log_bytes for each in used) / 2**20},
    )
    return [label, f"{items:,}", *(f"{per_million(each, items):.2f}" for each in columns)]


def _growth(stack: LocalStack, few: Calls, many: Calls) -> Iterator[Goal]:
    units = sum(billed(few).values()) / FEW, sum(billed(many).values()) / MANY
    small, large = rig.usage(stack, "few"), rig.usage(stack, "tens")
    peaks = {role: (small[role].peak_mb, large[role].peak_mb) for role in small}
    table(
        "From 1,000 to 10,000 items",
        ["", f"{FEW:,}", f"{MANY:,}"],
        [
            ["billed units per item", *(f"{each:.2f}" for each in units)],
            *([f"peak MB of `{r}`", *(f"{mb:.1f}" for mb in both)] for r, both in peaks.items()),
        ],
    )
    growth = max(after / before for before, after in peaks.values()) - 1
    span = "from 1,000 to 10,000 items"
    yield Goal(f"Growth in calls per item, {span}", units[1] / units[0] - 1, "{:+.0%}", 0.1)
    yield Goal(f"Most growth in a function's peak memory, {span}", growth, "{:+.0%}", 0.1)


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


def delay() -> Iterator[Goal]:
    def program() -> None:
        rig.fan_out("group", rig.results())

    with local_stack(program) as stack:
        rig.run(stack, "group", FEW)  # warms the functions
        delays = {
            items: [rig.run(stack, "group", items).summary["delay_ms"] for _ in range(runs)]
            for items, runs in ((10, DELAY_RUNS), (FEW, DELAY_RUNS), (MANY, 1))
        }
    table(
        "From a group's last item to its reduced event, in the emulator",
        ["items", "runs", "median ms", "longest ms"],
        [
            [f"{items:,}", len(each), f"{statistics.median(each):.0f}", f"{max(each):.0f}"]
            for items, each in delays.items()
        ],
    )
    yield from ()
