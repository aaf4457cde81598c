"""`Runs`: keeps the state and the result of each run."""

from typing import Any, Unpack, get_args

import pulumi
from pulumi import Input

from fanfold.contract.durations import Duration, seconds_between
from fanfold.contract.limits import DATA_RETENTION, DAY, LONGEST_WAIT
from fanfold.contract.run_rule import MOST_RUNNING, Overlap, RunRule
from fanfold.contract.storage import DATA
from pulumi_fanfold.components.base import Component
from pulumi_fanfold.components.checks import check_choice, check_count
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.dead_letters import dead_letter_queue, redrive_to
from pulumi_fanfold.resources.function_spec import FunctionSpec
from pulumi_fanfold.resources.queue_consumer import QUEUE_RETRIES, QueueConsumer
from pulumi_fanfold.resources.run_watcher import create_watcher
from pulumi_fanfold.resources.table import create_table
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.wiring import flows
from pulumi_fanfold.wiring.downstream import Downstream, RunsTable, reading_runs, stack_name
from pulumi_fanfold.wiring.flows import Flow
from pulumi_fanfold.wiring.grants import Grant
from pulumi_fanfold.wiring.outputs import concat, when_known
from pulumi_fanfold.wiring.patterns import check_key


class Runs(Component):
    """A target for `to=`. A chain that enters any component upstream of it is a run.

    What arrives here is the run's result. `fanfold.get_run` reads a run, given `ff.read(runs)`,
    and `fanfold.cancel` stops one, given `ff.write(runs)`.

    Example:
        jobs = ff.Runs("jobs")
        ff.ComposablePipeline("order", {"charge": "app/orders.charge"}, to=jobs)

    :param keep: How long a run can be read after it has ended. The default is 30 days.
    :param run_by: A JMESPath to a key in each run's first payload. By default runs have none.
    :param max_running: How many runs may hold one key, up to 1,000. The default is 1.
    :param overlap: For a further run: "wait", the default, queues it; "skip" drops it; "replace"
        cancels the oldest holder.
    :param alarm_after: A run that has not ended so long after it arrived raises an alarm, and
        goes on. By default none does.
    """

    def __init__(
        self,
        name: str,
        keep: Duration = "30d",
        *,
        run_by: str | None = None,
        max_running: int = 1,
        overlap: Overlap = "wait",
        alarm_after: Duration | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        self._keep = seconds_between(f"{name}: keep", keep, 3600, LONGEST_WAIT)
        self._rule = _rule(name, run_by, max_running, overlap, alarm_after)
        objects_kept = max(self._keep + DAY, DATA_RETENTION)
        super().__init__(
            "Runs", name, to=None, triggers=(), opts=opts, settings=settings, keep=objects_kept
        )
        self._read_grant += Grant(when_known(reading_runs, self._table.arn))

    def _as_flow(self, flow: Input[Flow]) -> Input[Flow]:
        return flows.way_out(self._context.name)

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        is_watched = bool(self._rule.run_by or self._rule.alarm_after)
        stream: dict[str, Any] = {"stream_enabled": True, "stream_view_type": "NEW_AND_OLD_IMAGES"}
        self._table = create_table(context, **stream if is_watched else {})
        arns = {"table": self._table.arn, "results": concat(context.bucket.arn, f"/{DATA}*")}
        runs = RunsTable(name=context.name, stack=stack_name(), keep=self._keep, arns=lambda: arns)
        if self._rule.run_by:
            runs["keyed"] = True
        downstream: Downstream = {"joins": [], "runs": runs}
        settings = context.settings.for_plumbing("record", retries=QUEUE_RETRIES)
        consumer = QueueConsumer(context, "record", settings, timeout=300)
        target = consumer.target.leading_to(downstream)
        unmatched = context.queue_target(dead_letter_queue(context, "unmatched"))
        redrive_to(context, "unmatched", target)
        peers = {"queue": target, "unmatched": unmatched}
        consumer.consume(FunctionSpec("record", "record", settings, peers=peers, item_timeout=0))
        if is_watched:
            create_watcher(context, self._table, self._rule, downstream)
        return Entrance(target, "record")


def _rule(
    name: str, run_by: str | None, most: int, overlap: Overlap, alarm_after: Duration | None
) -> RunRule:
    check_count(f"{name}: max_running", most, MOST_RUNNING)
    check_choice(f"{name}: overlap", overlap, get_args(Overlap))
    if run_by is not None:
        check_key(f"{name}: run_by", run_by)
    elif (most, overlap) != (1, "wait"):
        raise ValueError(
            f"{name}: max_running and overlap need a run_by. To count all runs together, give a "
            "constant, such as run_by=\"'nightly'\"."
        )
    rule = RunRule(run_by or "", most, overlap)
    if alarm_after is None:
        return rule
    seconds = seconds_between(f"{name}: alarm_after", alarm_after, 1, LONGEST_WAIT)
    return rule._replace(alarm_after=seconds)
