"""How a handler fails, which is the same in every place where one may stand."""

import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.memory.sandbox import EXITED
from features.places import (
    HANDLER,
    NAME,
    ON_ERROR,
    PASSING,
    PLACES,
    deployed,
    given,
    now,
    order,
    spend,
    trial,
)

everywhere = pytest.mark.parametrize("place", PLACES)


class CardDeclined(Exception):
    pass


class CardExpired(CardDeclined):
    pass


class Script:
    """A handler that raises or returns each of these in turn, and then repeats the last."""

    def __init__(self, *answers):
        self.answers = answers
        self.events, self.currents, self.times = [], [], []

    def __call__(self, event):
        answer = self.answers[min(len(self.events), len(self.answers) - 1)]
        self.events.append(event)
        self.currents.append(fanfold.current())
        self.times.append(now())
        if isinstance(answer, BaseException):
            raise answer
        return answer

    @property
    def attempts(self):
        return [current.attempt for current in self.currents]


def refuse(stack, is_refused):
    """Make AWS refuse the functions' calls for which this is true."""
    call = stack.account.call

    def refusing(caller, service, operation, request):
        if caller and is_refused(caller, request):
            raise AwsError("AccessDenied")
        return call(caller, service, operation, request)

    stack.account.call = refusing


def is_for_out(caller, request):
    return request.get("QueueUrl", "").rpartition("/")[2].startswith("out")


@everywhere
def test_attempts_count_from_1_and_a_redrive_starts_them_afresh(place):
    handler = Script(*[KeyError("x")] * 4, ["mended"])
    with trial(place, handler) as run:
        assert run.send(order()).errors == ["KeyError: 'x'"]
        run.stack.redrive()
        run.stack.wait()
        assert (run.results, run.errors) == ([["mended"]], [])
    assert handler.attempts == [1, 2, 3, 1, 2]


@everywhere
@pytest.mark.parametrize(
    "error", [fanfold.Fail("why"), CardDeclined("why"), CardExpired("why")], ids=repr
)
def test_fail_and_never_retry_end_the_attempts(place, error):
    handler = Script(error)
    with trial(place, handler) as run:
        assert run.send(order()).errors == [f"{type(error).__name__}: why"]
    assert handler.attempts == [1]


@everywhere
def test_retry_puts_off_the_next_attempt_and_uses_one(place):
    handler = Script(fanfold.Retry(after="15m"), fanfold.Retry("busy", after=200))
    with trial(place, handler) as run:
        assert run.send(order()).errors == ["Retry: busy"]
    first, second, third = handler.times
    assert 900 <= second - first < 905
    assert 200 <= third - second < 205


@everywhere
def test_drop_ends_the_message_with_no_dead_letter(place):
    with trial(place, Script(fanfold.Drop())) as run:
        assert (run.send(order()).results, run.errors) == ([], [])


@pytest.mark.parametrize("after", ["8d", 604_801, -1, "soon", None, float("nan")])
def test_a_retry_that_cannot_be_kept_says_what_was_given(after):
    with pytest.raises(ValueError, match=f"fanfold.Retry: after is {after!r}, but"):
        fanfold.Retry(after=after)


def test_a_retry_of_the_users_own_kind_needs_no_after():
    class Busy(fanfold.Retry):
        def __init__(self):
            pass

    with trial("worker", Script(Busy(), ["done"])) as run:
        assert (run.send(order()).results, run.errors) == ([["done"]], [])


@everywhere
def test_on_error_gets_the_report_and_the_failed_messages_current(place):
    handler, on_error = Script(KeyError("a: b")), Script(None)
    with trial(place, handler, on_error) as run:
        assert run.send(order()).errors == ["KeyError: 'a: b'"]
    report = {"error": "KeyError", "cause": "'a: b'", "input": handler.events[-1]}
    assert on_error.events == [{**report, "step": run.function}]
    failed, reporting = vars(handler.currents[-1]), vars(on_error.currents[0])
    # A refund must not be taken for a repeat of the charge.
    assert reporting.pop("key") != failed.pop("key")
    assert reporting == failed


@everywhere
@pytest.mark.parametrize("error", [KeyError(), fanfold.Fail(), fanfold.Retry()], ids=repr)
def test_a_fallback_goes_on_as_the_handlers_result(place, error):
    with trial(place, Script(error), Script(fanfold.Fallback(["spare"]))) as run:
        assert (run.send(order()).results, run.errors) == ([["spare"]], [])


@everywhere
def test_on_error_can_drop(place):
    with trial(place, Script(KeyError()), Script(fanfold.Drop())) as run:
        assert (run.send(order()).results, run.errors) == ([], [])


@everywhere
def test_a_value_that_is_no_fallback_is_not_passed_on(place):
    with trial(place, Script(fanfold.Fail("why")), Script(["spare"])) as run:
        assert (run.send(order()).results, run.errors) == ([], ["Fail: why"])


@everywhere
@pytest.mark.parametrize(
    ("error", "calls"), [(OSError("full"), 2), (OSError("Throttled"), 2), (fanfold.Fail("no"), 1)]
)
def test_when_on_error_fails_too_the_letter_has_both_causes(place, error, calls):
    handler, on_error = Script(KeyError("x")), Script(error)
    with trial(place, handler, on_error) as run:
        both = f"KeyError: 'x' (on_error failed too: {type(error).__name__}: {error})"
        assert run.send(order()).errors == [both]
        assert given(run.stack.dead_letters()[0].payload) == order()
    assert (len(handler.events), len(on_error.events)) == (3, calls)


@everywhere
def test_on_error_is_retried_when_it_asks_and_the_handler_is_not(place):
    handler = Script(fanfold.Fail())
    on_error = Script(fanfold.Retry(after="10m"), fanfold.Fallback(["spare"]))
    with trial(place, handler, on_error) as run:
        assert (run.send(order()).results, run.errors) == ([["spare"]], [])
    assert len(handler.events) == 1
    assert on_error.times[1] - on_error.times[0] >= 600


@everywhere
def test_no_dead_letter_is_written_until_on_error_has_ended(place):
    with trial(place, Script(fanfold.Fail()), lambda report: spend(20)) as run:
        run.stack.send(NAME, run.place.sent_as(order()))
        run.stack.advance(15, wait=False)
        assert len(run.stack.handled(f"{NAME}.on_error")) == 0
        queues = run.stack.manifest(NAME).dead_letter_queues.values()
        assert not any(run.stack.account.sqs.queue(each.url).messages for each in queues)
        run.stack.wait()
        assert len(run.errors) == 1


@everywhere
def test_a_fallback_that_json_cannot_hold_is_a_failure_of_on_error(place):
    with trial(place, Script(fanfold.Fail("why")), Script(fanfold.Fallback([{1}]))) as run:
        [error] = run.send(order()).errors
    assert error.startswith("Fail: why (on_error failed too: Refused: JSON cannot hold")


@everywhere
def test_a_crash_of_the_whole_function_reaches_on_error(place):
    def crash(event):
        run.stack.account.surroundings.running.crash(EXITED)

    on_error = Script(fanfold.Fallback(["spare"]))
    with trial(place, crash, on_error) as run:
        assert (run.send(order()).results, run.errors) == ([["spare"]], [])
    assert [given(report["input"]) for report in on_error.events] == [order()]


@pytest.mark.parametrize("place", ["worker", "fifo", "fan-out"])
def test_a_message_that_crashes_the_whole_function_fails_without_its_batch(place):
    def handler(event):
        if event["number"] in (3, 6):
            run.stack.account.surroundings.running.crash(EXITED)
        return event["number"]

    on_error = Script(None)
    with trial(place, handler, on_error) as run:
        run.send(*map(order, range(10)))
        assert set(run.results) == {0, 1, 2, 4, 5, 7, 8, 9}
        assert sorted(letter.payload["number"] for letter in run.stack.dead_letters()) == [3, 6]
    assert sorted(report["input"]["number"] for report in on_error.events) == [3, 6]


@everywhere
def test_a_failed_hand_over_runs_neither_on_error_nor_the_handler_again(place):
    handler, on_error = Script(["done"]), Script(fanfold.Fallback(["spare"]))
    with trial(place, handler, on_error) as run:
        is_denied = True
        refuse(run.stack, lambda *call: is_denied and is_for_out(*call))
        run.send(order())
        [letter] = run.stack.dead_letters()
        assert "AccessDenied" in letter.error

        is_denied = False
        run.stack.redrive()
        run.stack.wait()
        assert run.results == [["done"]]
    assert (len(handler.events), on_error.events) == (1, [])


@pytest.mark.parametrize("place", ["step", "worker", "fifo", "load"])
def test_max_age_counts_across_retries_and_does_not_run_on_error(place):
    handler, on_error = Script(fanfold.Retry(after="2m")), Script(fanfold.Fallback(["spare"]))
    with trial(place, handler, on_error, max_age="1m") as run:
        [error] = run.send(order()).errors
    assert "older than max_age" in error
    assert (handler.attempts, on_error.events) == ([1], [])


def test_on_errors_own_error_is_not_raised_to_lambda_which_would_log_its_text():
    raised = []
    with trial("worker", Script(fanfold.Fail()), Script(KeyError("swordfish"))) as run:
        invoke = run.stack.account.lambda_.run

        def watched(*arguments):
            outcome = invoke(*arguments)
            raised.append(outcome.error)
            return outcome

        run.stack.account.lambda_.run = watched
        [error] = run.send(order()).errors
    assert "swordfish" in error
    assert set(raised) == {None}


def two_groups():
    out = aws.sqs.Queue("out")
    ff.BufferedWorker(NAME, HANDLER, fifo=True, group_by="key", on_error=ON_ERROR, to=out)


def test_a_fifo_group_waits_behind_a_retry_and_on_error_and_the_others_do_not():
    calls = []

    def handler(event):
        calls.append(event["name"])
        if event["name"] == "a1":
            raise fanfold.Retry(after="5m") if fanfold.current().attempt == 1 else fanfold.Fail()

    def on_error(report):
        calls.append("on_error")
        if calls.count("on_error") == 1:
            raise fanfold.Retry(after="5m")
        return fanfold.Fallback({"name": "spare"})

    with deployed(two_groups, handler, on_error) as stack:
        for name in ("a1", "a2", "b1", "b2"):
            stack.send(NAME, {"key": name[0], "name": name})
        stack.wait()
        assert [each["name"] for each in stack.received("out")] == ["b1", "b2", "spare", "a2"]
    assert calls == ["a1", "b1", "b2", "a1", "on_error", "on_error", "a2"]


def test_a_loop_waits_for_on_error_and_each_item_has_its_own_attempts():
    calls = []

    def handler(number):
        calls.append((number, fanfold.current().attempt))
        if number < 3:
            raise KeyError
        return number

    def on_error(report):
        calls.append((report["input"], "on_error"))
        if report["input"] == 2:
            raise fanfold.Drop
        return fanfold.Fallback("spare")

    with trial("loop", handler, on_error) as run:
        run.stack.send(NAME, [1, 2, 3])
        run.stack.wait()
        assert run.results == ["spare", 3]
    assert calls == [*((n, step) for n in (1, 2) for step in (1, 2, 3, "on_error")), (3, 1)]


@pytest.mark.parametrize("until", [None, {"number": 4}], ids=["list", "until"])
@pytest.mark.parametrize("answer", [None, fanfold.Fallback({"number": 3})], ids=repr)
def test_a_crash_in_the_middle_of_a_loops_step_is_that_items_failure(until, answer):
    def program():
        options = {"on_error": ON_ERROR, "until": until, "items_per_step": 5}
        ff.LoopingStateMachine(NAME, HANDLER, to=aws.sqs.Queue("out"), **options)

    def handler(event):
        if event["number"] == 2:
            stack.account.surroundings.running.crash(EXITED)
        return {"number": event["number"] + 1}

    on_error = Script(answer)
    with deployed(program, handler, on_error) as stack:
        stack.send(NAME, {"number": 0} if until else [{"number": n} for n in range(4)])
        stack.wait()
        letters = [letter.payload for letter in stack.dead_letters()]
        assert letters == ([] if answer else [{"number": 2}])
        assert len(stack.received("out")) == bool(answer)
    assert [report["input"] for report in on_error.events] == [{"number": 2}]


def test_a_loop_that_cannot_record_a_result_does_not_run_on_error():
    on_error = Script(fanfold.Fallback("spare"))
    with trial("loop", Script("done"), on_error) as run:
        refuse(run.stack, lambda caller, request: "Item" in request)
        [error] = run.send(order()).errors
    assert "AccessDenied" in error
    assert ("on_error" in error, on_error.events) == (False, [])


def joined():
    join = ff.Reducer("join", ff.All(tolerate=1), to=aws.sqs.Queue("out"))
    after = ff.ComposablePipeline("after", {"a": PASSING}, on_error=ON_ERROR, to=join)
    ff.SprayFanout(NAME, worker=HANDLER, on_error=ON_ERROR, to=after)


def test_a_join_hears_of_each_verdict_and_no_marker_runs_on_error():
    def handler(word):
        if word != "good":
            raise fanfold.Fail(word)

    def on_error(report):
        if report["input"] == "dropped":
            raise fanfold.Drop
        return fanfold.Fallback(None) if report["input"] == "null" else None

    with deployed(joined, handler, on_error) as stack:
        stack.send(NAME, ["good", "null", "dropped", "failed"])
        stack.wait()
        [data] = [event["data"] for event in stack.received("out")]
        assert stack.handled("after.on_error") == []
    assert (data["members"], data["dropped"]) == (["good", None], 1)
    assert data["failed"] == [{"index": 3, "error": "it.worker: Fail: failed"}]


def test_a_redrive_resumes_at_the_failed_step():
    with trial("step", Script(fanfold.Fail(), ["done"]), Script(None)) as run:
        run.send(order()).stack.redrive()
        run.stack.wait()
        assert (run.stack.handled(f"{NAME}.first"), run.results) == ([order()], [["done"]])


def test_what_the_relay_itself_gives_up_on_is_found_by_its_chain():
    def crash(event):
        run.stack.account.surroundings.running.crash(EXITED)

    with trial("branch", crash) as run:
        refuse(run.stack, lambda caller, request: request.get("Key", "").startswith("relay"))
        [chain] = run.send(order()).chains
        [letter] = run.stack.dead_letters(chain=chain)
    assert "AccessDenied" in letter.error


def large_group():
    summary = ff.BufferedWorker("summary", HANDLER, to=aws.sqs.Queue("out"))
    ordered = ff.BufferedWorker("ordered", PASSING, fifo=True, batch_size=1, to=summary)
    step = ff.ComposablePipeline("step", {"a": PASSING}, retries=0, to=ordered)
    ff.SprayFanout(NAME, to=ff.Reducer("join", ff.All(), to=step))


def test_a_hand_over_of_many_pages_goes_on_over_several_invocations():
    with deployed(large_group, lambda event: list(fanfold.members(event))) as stack:
        small = {"page_items": 2, "pages_at_a_time": 2, "inline_members_bytes": 0}
        stack.account.sizes = stack.account.sizes._replace(**small)
        stack.send(NAME, list(range(60)))
        stack.wait()
        assert (stack.received("out"), stack.dead_letters()) == ([list(range(60))], [])
        assert len(stack.handled("step.a")) == len(stack.handled("ordered.worker")) == 1
        assert stack.account.lambda_.invocations["step.a"] >= 15


@pytest.mark.parametrize("option", ["group_by", "dedupe_by"])
def test_a_fifo_workers_kept_result_is_redriven_though_it_lacks_the_key(option):
    def program():
        ff.BufferedWorker(NAME, HANDLER, fifo=True, to=aws.sqs.Queue("out"), **{option: "order"})

    handler, outage = Script({"total": 3}), [True]
    with deployed(program, handler) as stack:
        refuse(stack, lambda caller, request: outage and is_for_out(caller, request))
        stack.send(NAME, {"order": 7})
        stack.wait()
        assert len(stack.dead_letters()) == 1
        outage.clear()
        stack.redrive()
        stack.wait()
        assert (stack.received("out"), stack.dead_letters()) == ([{"total": 3}], [])
    assert handler.attempts == [1]
