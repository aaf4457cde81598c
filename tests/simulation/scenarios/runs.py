"""A run's state is true at every stop, and a cancelled run leaves nothing behind."""

from contextlib import suppress
from functools import partial
from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.contract.codec import loads
from fanfold.execution.run_watch import RunWatch
from fanfold.execution.runner import Runner
from fanfold.reducer.deadlines import Deadlines
from fanfold.reducer.heads import OPEN
from fanfold.reducer.indexed import IndexedGroups
from fanfold.reducer.run_status import RunStatus
from fanfold.transport import run_table
from fanfold.transport.run_notes import WaitNote, notes_in
from fanfold.waiting import settling
from simulation import checks
from simulation.checks import is_failure, is_rescan, is_unmatched
from simulation.handlers import GATHER, LOAD, WORK, join, work
from simulation.script import Violation, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler

RUNS = "jobs"
# Longer than a rest, so that a run can be seen while it waits.
_DELAY_SECONDS = 3900
_CANCELLING_SECONDS = 5
_WAITS = {"pause", "ask"}
_JOBS = ("answer", "answer", "answer", "error", "silence")


class Runs(Story):
    def __init__(self, aws, outermost, cancels=False):
        """`outermost` names the components whose lists and waits are in no list."""
        super().__init__(aws)
        self.outermost = set(outermost)
        self.cancels, self.began = cancels, self.world.now
        self.cancelled = {}  # when, by chain
        self.ended = {}  # the first sight of each run that has ended
        self.script.lengths = (0, 1, 2, 3)
        self.script.on_start = self._check_start
        aws.expected_errors |= {"CallbackFailed", "DeadlineExceeded"}
        for chain in ("c0", "c1"):
            # A callback's error or missed deadline is final, whatever attempts are left.
            self.script.final_failures |= {("ask.start", f"{chain}/{n}") for n in range(3)}
            self.script.final_failures.add(("ask.start", chain))
            self.send(self.world.delay(), chain, self.script.answer(name=chain))
            if cancels and self.random.random() < 0.4:
                soon = self.random.random() * self.random.choice((1, 10, 300))
                self.world.later(soon, partial(self._cancel, chain))

    def _cancel(self, chain):
        with suppress(LookupError):  # it has not reached its first function yet
            if self.aws.stack.cancel(RUNS, chain):
                self.world.note("operator cancels", chain)
                self.cancelled[chain] = self.world.now

    def _check_start(self, event, wiring):
        chain = event["name"].split("/")[0]
        if self.cancels and self.random.random() < 0.1:  # while a handler runs, and may yet fail
            self.world.later(0, partial(self._cancel, chain))
        since = self.world.now - self.cancelled.get(chain, self.world.now)
        # A fault can hold up a call between the look at the run and the handler.
        stalled = self.script.sandbox.stalled_since_read
        self.aws.checks["cancellation", "made"] += self.cancels
        self.aws.checks["cancellation", "eased"] += self.cancels and stalled > 0
        self.aws.checks["cancellation", "waived"] += since > _CANCELLING_SECONDS
        require(since <= _CANCELLING_SECONDS + stalled, f"{event['name']} ran when cancelled")

    def at_rest(self, letters):
        self._check_runs(letters, may_wait=True)
        if self.cancels and self.random.random() < 0.3:
            self._cancel(self.random.choice(list(self.sent)))
        self.aws.rest(_DELAY_SECONDS + 600)
        while self._is_delayed():  # faults kept a message from its delay until now
            self.aws.rest(_DELAY_SECONDS + 600)
        letters = self.aws.dead_letters()
        self.letters += letters
        self._check_runs(letters, may_wait=False)

    def _is_delayed(self):
        """Whether a delay has a timer that is yet to fire."""
        return any(name.startswith("pause--") for name in self.aws.scheduler.schedules)

    def in_the_end(self, letters):
        self.at_rest(letters)
        require(self.ended.keys() == self.sent.keys(), f"only {[*self.ended]} have ended")

    def _check_runs(self, letters, may_wait):
        rescans = list(filter(is_rescan, letters))
        for chain in self.sent:
            try:
                run = self.aws.stack.get_run(RUNS, chain)
            except LookupError:
                raise Violation(f"{chain} has no run") from None
            own = [each for each in letters if each.chain == chain and not is_unmatched(each)]
            # An item that comes after the end still counts.
            progress, run = run.progress, run._replace(progress=[])
            require(self.ended.get(chain, run) == run, f"{chain} changed after its end")
            require((run.state == "cancelled") == (chain in self.cancelled), f"{chain} is {run}")
            require(bool(run.error) == (run.state == "failed"), f"{chain} is {run}")
            if run.ended:
                self.ended[chain] = run
            match run.state:
                case "running":
                    require(may_wait or rescans, f"{chain} is running, but has stopped")
                case "failed":
                    require(own, f"{chain} is failed, but has no dead letter")
                case "done":
                    require(run.result in self.script.answers[chain], f"nobody sent {run.result}")
                case "dropped":
                    require(chain in self.script.dropped, f"nobody dropped {chain}")
                case "cancelled":
                    self._check_remains(chain, own, letters)
            self._check_progress(run._replace(progress=progress), own + rescans, may_wait)

    def _check_progress(self, run, letters, may_wait):
        shown = {each["component"]: each for each in run.progress}
        wrong = f"{run.chain} is {run.state}, with the progress {run.progress}"
        require(shown.keys() <= self.outermost, wrong)
        waits = [each for each in run.progress if "until" in each]
        lists = [each for each in run.progress if "total" in each]
        require(all(0 <= each["done"] <= each["total"] for each in lists), wrong)
        if run.state == "done":
            require(len(lists) == len(self.outermost - _WAITS), wrong)
            require(all(each["done"] == each["total"] for each in lists), wrong)
        elif run.state == "running" and not letters:
            # All work has stopped, so it waits, by itself or in the items of a list.
            is_unfinished = any(each["done"] < each["total"] for each in lists)
            require(waits or is_unfinished or self._has_late_timer(run.chain), wrong)
        require(may_wait or not waits, wrong)
        require(not shown.keys() >= _WAITS, f"{wrong}: it has left the callback")

    def _has_late_timer(self, chain):
        stack, now = self.aws.stack, self.world.now
        notes = notes_in(run_table.RunTable(stack.cloud, stack.manifest(RUNS).entry).get(chain))
        ends = [each.until for each in notes if isinstance(each, WaitNote)]
        return any(0 <= now - end <= self.aws.faults.scheduler_lateness + 1 for end in ends)

    def _check_remains(self, chain, own, letters):
        at = self.cancelled[chain]
        for letter in own:
            blows = self.aws.blame.blows_to(letter)
            is_older = letter.sent_at <= at + _CANCELLING_SECONDS + sum(b.seconds for b in blows)
            # A function whose own calls keep failing cannot know of the cancellation.
            is_excused = any(blow.attempts for blow in blows)
            require(is_older or is_excused, f"{chain} was cancelled, and then left {letter}")
        # A group looks at its run again when it is twice as old, or after 15 minutes.
        if self.world.now < at + (at - self.began) + 1800:
            return
        for wiring in checks.reducers(self.aws):
            chains = {loads(h["about"])["chain"] for h in checks.heads(self.aws, wiring, OPEN)}
            is_stuck = any(is_failure(e) and e.component == wiring.component for e in letters)
            require(chain not in chains or is_stuck, f"{chain} was cancelled, and has an open join")


def begin_job(item, context):
    """Its outside job answers, reports an error, or stays silent until the deadline."""
    script, started = playing(), work(item, context)
    way = "answer" if script.is_mended else script.world.random.choice(_JOBS)
    if way != "silence":
        error = "refused" if way == "error" else None
        resume = partial(script.aws.stack.resume, "ask", fanfold.current().token, error=error)
        script.world.later(script.world.random.random() * 20, resume)
    return started


def unwrap(answered):
    return answered["input"]


def pause(to):
    return ff.Delay("pause", _DELAY_SECONDS, to=to)


def pipeline():
    last = ff.BufferedWorker("last", WORK, fifo=True, to=ff.Runs(RUNS))
    ff.ComposablePipeline(START, dict.fromkeys("ab", WORK), to=pause(last))


def fan_out():
    last = ff.BufferedWorker("last", WORK, to=join(ff.All(), to=ff.Runs(RUNS)))
    ff.SprayFanout(START, LOAD, WORK, to=pause(last))


def nested():
    inner = join(ff.All(), "inner-join", join(ff.All(1), to=ff.Runs(RUNS)))
    ff.SprayFanout(START, LOAD, to=ff.SprayFanout("inner", LOAD, WORK, False, to=pause(inner)))


def loop():
    ff.LoopingStateMachine(START, WORK, LOAD, GATHER, wait=2, to=pause(ff.Runs(RUNS)))


def callbacks():
    last = ff.BufferedWorker("last", handler(unwrap), to=join(ff.All(), to=ff.Runs(RUNS)))
    ff.SprayFanout(START, LOAD, to=ff.Callback("ask", handler(begin_job), "10m", to=pause(last)))


def approval():
    last = ff.BufferedWorker("last", handler(unwrap), to=pause(ff.Runs(RUNS)))
    ff.BufferedWorker(START, WORK, to=ff.Callback("ask", handler(begin_job), "70m", to=last))


def scenarios_of(programs):
    return {
        f"runs of {name}{', cancelled' * cancels}": Scenario(
            program, partial(Runs, outermost=outermost, cancels=cancels)
        )
        for name, (program, *outermost) in programs.items()
        for cancels in (False, True)
    }


SCENARIOS = scenarios_of(
    {
        "a pipeline": (pipeline, "pause"),
        "a fan-out": (fan_out, START),
        "nested lists": (nested, START),
        "a loop": (loop, START, "pause"),
        "callbacks": (callbacks, START),
        "an approval": (approval, "ask", "pause"),
    }
)


def _without_reporting_redrives():
    report = RunWatch.report

    def only_failures(self, message, place, error, hand_on):
        if error:
            report(self, message, place, error, hand_on)

    return patch.object(RunWatch, "report", only_failures)


def _without_rounds_in_statuses():
    status_of = run_table.status_of

    def in_two_rounds(about, source, rounds, error):
        return status_of(about, source, min(rounds, 1), error)

    return patch.object(run_table, "status_of", in_two_rounds)


def _without_seeing_cancellations():
    return patch.object(Runner, "_is_cancelled", lambda *given, **more: False)


def _without_a_look_before_giving_up():
    is_cancelled = RunWatch.is_cancelled

    def only_before_the_handler(self, message, afresh=False):
        if self._cloud.function.wiring.entry == "keeper":
            return False  # it would take the letter away before the check
        is_group = self._cloud.function.wiring.entry == "join"
        return (is_group or not afresh) and is_cancelled(self, message, afresh=afresh)

    return patch.object(RunWatch, "is_cancelled", only_before_the_handler)


def _without(owner, method):
    return partial(patch.object, owner, method, lambda *arguments: None)


_STOPPED, _NO_LETTER = "is running, but has stopped", "is failed, but has no dead letter"
SABOTAGE = {
    "redrive-status": Sabotage(_without_reporting_redrives, "runs of a fan-out", _NO_LETTER),
    "status-version": Sabotage(_without_rounds_in_statuses, "runs of a loop", _NO_LETTER),
    "all-tells-run": Sabotage(
        _without(RunStatus, "tell"), "runs of nested lists", _STOPPED, first_seed=53
    ),
    "cancel-check": Sabotage(
        _without_seeing_cancellations, "runs of a pipeline, cancelled", "ran when cancelled"
    ),
    "cancel-before-letter": Sabotage(
        _without_a_look_before_giving_up,
        "runs of a pipeline, cancelled",
        "and then left",
        first_seed=166,
    ),
    "list-counter": Sabotage(
        _without(IndexedGroups, "_let_run_count"), "runs of a fan-out", "with the progress"
    ),
    "end-of-wait": Sabotage(
        _without(settling, "note_wait"), "runs of an approval", "with the progress"
    ),
    "group-watches-run": Sabotage(
        _without(Deadlines, "watch_run"),
        "runs of a fan-out, cancelled",
        "has an open join",
        first_seed=742,
    ),
}
