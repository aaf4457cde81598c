"""`ff.Callback` and `fanfold.resume`, in memory."""

import re

import pulumi
import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from fanfold_tools.mock_engine.mocks import mock_program

from .waiting_app import jobs
from .waiting_app.support import drop_letters, job, join, out, refuse

TOKENS = jobs.TOKENS


@pytest.fixture(autouse=True)
def forget():
    TOKENS.clear()
    jobs.REPORTS.clear()


@pytest.fixture
def hook(monkeypatch):
    """Decorates `on_start` or `on_report`, to say what that handler does in this test."""
    return lambda function: monkeypatch.setattr(jobs, function.__name__, function)


@pytest.fixture
def ask(fanfold_stack):
    def deploy(deadline="1h", recovers=False, in_a_list=False, **settings):
        def program():
            on_error, to = job("recover") if recovers else None, join() if in_a_list else out()
            asked = ff.Callback("ask", job("start"), deadline, to=to, on_error=on_error, **settings)
            if in_a_list:
                ff.SprayFanout("list", to=asked)

        return fanfold_stack(program)

    return deploy


def started(stack, payload="page", name="ask", **options):
    stack.send(name, payload, **options)
    stack.wait()
    return stack


def answered(stack, result=None, token=None, **error):
    has_won = stack.resume("ask", token or TOKENS[-1], result, **error)
    stack.wait()
    return has_won


def going_on(result, started="page"):
    return [{"input": started, "result": result}]


def test_the_answer_goes_on_with_what_start_returned(ask, hook):
    @hook
    def on_start(page):
        return {"job": 7}

    stack = started(ask())
    assert stack.received("out") == []
    assert answered(stack, "text")
    stack.advance("2h")
    assert stack.received("out") == going_on("text", {"job": 7})
    assert stack.dead_letters() == []


def test_the_first_outcome_wins_and_goes_on_once(ask):
    stack = started(ask())
    answers = [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": True, "b": 2}, None]
    assert [stack.resume("ask", TOKENS[0], each) for each in answers] == [True, True, False, False]
    assert not answered(stack, error="no")
    assert answered(stack, answers[0])
    assert stack.received("out") == going_on(answers[0])


def test_an_error_fails_the_message_and_a_redrive_starts_a_new_job(ask, hook):
    @hook
    def on_start(page):
        page.clear()
        return "job"

    stack = started(ask(), {"page": 1})
    assert [stack.resume("ask", TOKENS[0], error=why) for why in "aab"] == [True, True, False]
    assert not answered(stack, "CallbackFailed: a")
    [letter] = stack.dead_letters()
    assert (letter.where, letter.error) == ("ask.start", "CallbackFailed: a")
    assert letter.payload == {"page": 1}

    stack.redrive()
    stack.wait()
    old, new = TOKENS
    assert (answered(stack, "late", old), answered(stack, "text", new)) == (False, True)
    stack.advance("2h")
    assert (stack.received("out"), stack.dead_letters()) == (going_on("text", "job"), [])


@pytest.mark.parametrize("seconds", [1, 900, 901, 3600, 365 * 86_400])
def test_the_deadline_fails_the_message_and_never_early(ask, seconds):
    stack = ask(seconds)
    stack.account.faults.scheduler_lateness = -60
    started(stack).advance(seconds - 1)
    assert stack.count_dead_letters() == 0
    stack.advance(2)
    [letter] = stack.dead_letters()
    assert (letter.payload, letter.error.partition(":")[0]) == ("page", "DeadlineExceeded")
    assert not answered(stack, "late")
    assert (len(TOKENS), stack.received("out")) == (1, [])


def test_the_deadline_counts_from_the_first_attempt(ask, hook):
    @hook
    def on_start(page):
        if fanfold.current().attempt < 3:
            raise fanfold.Retry(after="10m")

    stack = ask("30m")
    stack.send("ask", "page")
    stack.advance("29m")
    assert (len(TOKENS), stack.dead_letters()) == (3, [])
    stack.advance("2m")
    assert stack.count_dead_letters() == 1


def test_start_is_not_tried_again_after_the_deadline(ask, hook):
    @hook
    def on_start(page):
        raise fanfold.Retry(after="10m")

    stack = started(ask("15m"))
    [letter] = stack.dead_letters()
    assert (len(TOKENS), letter.error.partition(":")[0]) == (2, "DeadlineExceeded")
    assert not answered(stack, "late")


def test_a_token_is_the_same_on_every_attempt_and_fits_a_tag(ask, hook):
    @hook
    def on_start(page):
        raise OSError

    started(ask(retries=2))
    assert 3 * TOKENS[:1] == TOKENS
    assert re.fullmatch("[A-Za-z0-9]{32,64}", TOKENS[0])


def test_a_token_does_not_follow_from_the_message(fanfold_stack):
    for seed in (1, 2):
        started(fanfold_stack(lambda: ff.Callback("ask", job("start")), faults=seed), id="same")
    assert len(set(TOKENS)) == 2


def test_an_unknown_token_is_refused_and_changes_nothing(ask):
    stack = started(ask())
    [token] = TOKENS
    for wrong in ("made-up", "", None, 7, "0" * 64, token[:32], token[:32] + "0" * 32):
        with pytest.raises(LookupError, match="not one of this callback's"):
            stack.resume("ask", wrong, "text")
    with pytest.raises(ValueError, match="not both"):
        stack.resume("ask", token, "text", error="no")
    with pytest.raises(ValueError, match="JSON cannot hold"):
        stack.resume("ask", token, {1, 2})
    assert answered(stack, "text")
    stack.advance("29d")
    with pytest.raises(LookupError, match="expired"):
        stack.resume("ask", token, "text")


def test_a_repeated_message_starts_no_second_job_but_another_with_its_id_does(ask):
    stack = ask()
    for page in ("page", "page", "other page"):
        started(stack, page, id="7")
    assert len(TOKENS) == len(set(TOKENS)) == 2


def test_large_payloads_are_kept_for_a_year(ask, hook):
    @hook
    def on_start(page):
        return page[:200_000].upper()

    stack = started(started(ask("365d"), "a" * 500_000), "b" * 500_000)
    stack.advance("364d")
    assert [answered(stack, letter * 300_000, TOKENS[0]) for letter in "rrs"] == [True, True, False]
    assert stack.received("out") == going_on("r" * 300_000, "A" * 200_000)
    stack.advance("10d")
    assert [letter.payload for letter in stack.dead_letters()] == ["b" * 500_000]


def test_a_reduced_event_can_be_the_answer(fanfold_stack):
    def program():
        read = ff.BufferedWorker("read", job("members_of_result"), to=out())
        asked = ff.Callback("ask", job("start"), to=read)
        access = {"env": {"CALLBACK": asked.ref}, "grants": [ff.write(asked)]}
        answering = ff.Handler(job("answer_with_the_event"), **access)
        ff.SprayFanout("list", to=ff.Reducer("join", ff.All(), answering))

    items = [letter * 100_000 for letter in "abc"]
    stack = started(started(fanfold_stack(program)), items, "list")
    assert stack.received("out") == [items]


def test_a_job_that_answers_within_15_minutes_needs_no_schedule(ask):
    stack = started(ask("30d"))
    stack.advance("14m")
    answered(stack, "text")
    stack.advance("31d")
    assert not [call for call in stack.calls() if call.startswith("scheduler")]


def test_an_early_answer_is_held_until_start_returns(ask, hook):
    @hook
    def on_start(page):
        assert stack.resume("ask", fanfold.current().token, "early")
        if fanfold.current().attempt == 1:
            raise fanfold.Retry(after="10m")
        return "job"

    stack = ask()
    stack.send("ask", "page")
    stack.advance("9m", wait=False)
    assert stack.received("out") == []
    stack.wait()
    assert stack.received("out") == going_on("early", "job")


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        ({"result": [1]}, {"answer": [1]}),
        ({"result": "x" * 2_000_000}, {"answer": "x" * 2_000_000}),
        ({"error": "no"}, {"answer_error": "CallbackFailed: no"}),
    ],
)
def test_an_early_answer_stays_in_the_dead_letter(ask, hook, answer, kept):
    @hook
    def on_start(page):
        stack.resume("ask", fanfold.current().token, **answer)
        raise fanfold.Fail("broken")

    stack = ask()
    [letter] = started(stack).dead_letters()
    assert (letter.error, letter.early_answer) == ("Fail: broken", kept)
    stack.advance("2h")
    assert stack.received("out") == []


@pytest.mark.parametrize(
    ("error", "calls"), [(fanfold.Fail("no"), 1), (jobs.Unreadable(), 1), (OSError(), 5)]
)
def test_when_start_fails_for_good_its_token_takes_no_answer(ask, hook, error, calls):
    @hook
    def on_start(page):
        raise error

    stack = started(ask(never_retry=["Unreadable"]), id="7")
    [letter] = stack.dead_letters()
    assert letter.error.startswith(type(error).__name__)
    assert not answered(stack, "late")
    started(stack, id="7")  # A duplicate could only start a job that nobody waits for.
    assert len(TOKENS) == calls
    assert {each.error for each in stack.dead_letters()} == {letter.error}


def test_a_dropped_item_takes_no_answer_and_its_join_closes(ask, hook):
    @hook
    def on_start(page):
        raise fanfold.Drop

    stack = started(ask(in_a_list=True), ["page"], "list")
    assert not answered(stack, "late")
    assert (stack.received("out"), stack.dead_letters()) == ([[]], [])


def test_the_wait_for_a_turn_at_a_rate_is_no_part_of_the_deadline(ask, hook):
    times = []

    @hook
    def on_start(page):
        times.append(stack.now.timestamp())
        stack.resume("ask", fanfold.current().token, page)

    stack = ask("10s", rate="1/m", in_a_list=True)
    started(stack, list(range(5)), "list")
    assert times[-1] - times[0] >= 180
    assert [each["result"] for each in stack.received("out")[0]] == list(range(5))


def by_error(stack, hook):
    answered(started(stack), error="no")
    return "CallbackFailed"


def by_deadline(stack, hook):
    started(stack).advance("61m")
    return "DeadlineExceeded"


def by_start(stack, hook):
    @hook
    def on_start(page):
        raise fanfold.Fail("no")

    started(stack)
    return "Fail"


@pytest.mark.parametrize("fail", [by_error, by_deadline, by_start])
@pytest.mark.parametrize("verdict", ["fallback", "drop", "nothing"])
def test_on_error_decides_after_every_kind_of_failure(ask, hook, fail, verdict):
    @hook
    def on_report(report):
        if verdict == "drop":
            raise fanfold.Drop
        return fanfold.Fallback("blank") if verdict == "fallback" else None

    stack = ask(recovers=True)
    kind = fail(stack, hook)
    assert not answered(stack, "late")
    stack.advance("2h")
    [report] = jobs.REPORTS
    assert (report["error"], report["input"], report["step"]) == (kind, "page", "start")
    assert [report["token"]] == TOKENS
    assert stack.received("out") == (going_on("blank") if verdict == "fallback" else [])
    assert len(stack.dead_letters()) == (verdict == "nothing")


def test_a_letter_blames_no_on_error_where_there_is_none(ask, monkeypatch):
    stack = started(ask(), "x" * 300_000)
    sends, real = stack.account.sqs, stack.account.sqs.send_message_batch

    def send_then_lose_the_payload(caller, **request):
        if "--start--queue" in request["QueueUrl"]:
            is_payload = lambda request: "payloads/" in request["Key"]  # noqa: E731
            refuse(monkeypatch, stack.account.s3, "get_object", "InternalError", is_payload)
        return real(caller, **request)

    monkeypatch.setattr(sends, "send_message_batch", send_then_lose_the_payload)
    answered(stack, error="no")

    assert [letter.error for letter in stack.dead_letters()] == ["CallbackFailed: no"]


def test_a_real_answer_outranks_a_fallback(ask, hook):
    @hook
    def on_report(report):
        stack.resume("ask", fanfold.current().token, "real")
        return fanfold.Fallback("blank")

    stack = ask(recovers=True)
    by_start(stack, hook)
    assert stack.received("out") == going_on("real")


def test_items_keep_their_places_in_nested_fan_outs_and_markers_pass_at_once(fanfold_stack):
    def program():
        inner = join(ff.All(tolerate=2), "inner-join", to=join())
        asked = ff.Callback("ask", job("start"), "1h", to=inner)
        ff.SprayFanout("outer", to=ff.SprayFanout("inner", worker=job("sift"), to=asked))

    stack = started(fanfold_stack(program), [[1, 0, 2], [], [-1, 3]], "outer")
    tokens = dict(zip(stack.handled("ask.start"), TOKENS, strict=True))
    answered(stack, "two", tokens[2])
    answered(stack, token=tokens[3], error="no")
    answered(stack, "one", tokens[1])
    assert stack.received("out") == [[going_on("one", 1) + going_on("two", 2), [], []]]


def test_it_is_triggered_and_reached_from_another_stack(fanfold_stack):
    def provider():
        inbox = aws.sqs.Queue("inbox", visibility_timeout_seconds=3600)
        asked = ff.Callback("ask", job("start"), to=out(), triggers=[ff.Queue(inbox)])
        pulumi.export("ask", asked.ref)
        pulumi.export("inbox", inbox.url)

    def consumer():
        asked = ff.Remote(pulumi.StackReference("org/provider/dev").get_output("ask"))
        ff.BufferedWorker("sender", job("same"), to=asked)

    stack = fanfold_stack(provider)
    started(stack.deploy(consumer), "sent", "sender")
    stack.client("sqs").send_message(QueueUrl=stack.outputs["inbox"], MessageBody='"queued"')
    stack.wait()
    for token in TOKENS:
        answered(stack, "text", token)
    assert stack.received("out") == going_on("text", "sent") + going_on("text", "queued")


@pytest.fixture
def in_a_run(fanfold_stack):
    stack = fanfold_stack(lambda: ff.Callback("ask", job("start"), "1h", to=ff.Runs("runs")))
    return started(stack, chain="run")


def test_a_cancelled_run_ends_without_a_dead_letter(in_a_run):
    in_a_run.cancel("runs", "run")
    in_a_run.advance("2h")
    assert in_a_run.dead_letters() == []
    assert not answered(in_a_run, "late")


def test_an_old_timer_does_not_mend_a_run_that_has_failed_again(in_a_run):
    answered(in_a_run, error="no")
    in_a_run.redrive()
    in_a_run.wait()
    assert in_a_run.get_run("runs", "run").state == "running"
    answered(in_a_run, error="no again")
    in_a_run.advance("2h")
    assert in_a_run.get_run("runs", "run").state == "failed"


def no_answer(stack, patch):
    started(stack, ["page"], "list").advance("61m")
    return "ask.start"


def cannot_wait(stack, patch):
    to_settle = lambda request: "settle" in request["QueueUrl"]  # noqa: E731
    refuse(patch, stack.account.sqs, "send_message_batch", "AccessDenied", to_settle)
    started(stack, ["page"], "list")
    return "ask.start"


def cannot_schedule(stack, patch):
    refuse(patch, stack.account.scheduler, "create_schedule", "AccessDeniedException")
    started(stack, ["page"], "list").advance("16m")
    return "ask.settle"


def cannot_hand_on(stack, patch):
    started(stack, ["page"], "list")
    refuse(patch, stack.account.dynamodb, "put_item", "AccessDeniedException")
    answered(stack, "text")
    return "ask.settle"


@pytest.fixture(params=[no_answer, cannot_wait, cannot_schedule, cannot_hand_on])
def with_a_letter(request, ask, monkeypatch):
    stack = ask(in_a_list=True)
    with monkeypatch.context() as patch:
        where = request.param(stack, patch)
    assert [(each.where, each.index) for each in stack.dead_letters()] == [(where, 0)]
    return stack, request.param


def test_a_redrive_mends_each_kind_of_dead_letter(with_a_letter):
    stack, kind = with_a_letter
    stack.redrive()
    stack.wait()
    assert len(TOKENS) == (2 if kind is no_answer else 1)
    assert answered(stack, "text")
    stack.advance("2h")
    assert (stack.received("out"), stack.dead_letters()) == ([going_on("text")], [])


def test_dropping_each_kind_of_dead_letter_ends_the_item(with_a_letter):
    stack, _ = with_a_letter
    drop_letters(stack)
    assert not answered(stack, "late")
    stack.advance("2h")
    assert (stack.received("out"), stack.dead_letters()) == ([[]], [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((None,), "start is None"), ((job("start"), 0), "deadline"), ((job("start"), "2y"), "deadl")],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(Exception, match=f"ask: {cause}"):
        mock_program(lambda: ff.Callback("ask", *arguments), preview=True)


def test_resume_needs_the_ref_of_a_callback(fanfold_stack):
    stack = fanfold_stack(lambda: pulumi.export("ref", ff.Delay("later", 1).ref))
    with pytest.raises(ValueError, match=r"needs the ref of an ff\.Callback"):
        fanfold.resume(stack.outputs["ref"], "token")
