"""State lives for as long as work can still refer to it, and what outlives it is late."""

import os

import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from fanfold.contract.sizes import Sizes
from features.flows import FLOWS, numbers_in
from features.operating import Breakable, errors, members, state
from features.places import HANDLER, PASSING

LARGE = "x" * 300_000


def groups(stack):
    return [event["data"]["members"] for event in stack.received("out")]


def redrive_for(stack, days, every=10):
    for _ in range(days // every):
        stack.advance(f"{every}d")
        stack.redrive()
    stack.wait()


def list_into(strategy=None, **options):
    def program():
        join = ff.Reducer("all", strategy or ff.All(), to=aws.sqs.Queue("out"), **options)
        ff.SprayFanout("list", worker=HANDLER, to=join)

    return program


@pytest.mark.parametrize("days", [20, 60, 420])
def test_a_join_closes_once_however_late_an_item_comes(operate, days):
    work = Breakable(2)
    stack = operate(list_into(ff.All(tolerate=1), on_deadline="partial"), work)
    stack.send("list", [1, 2, 3])
    redrive_for(stack, days)
    work.broken.clear()
    stack.redrive()
    stack.advance("3d")

    assert groups(stack) == [[1, 3]]
    assert [(letter.error[:4], letter.payload) for letter in stack.dead_letters()] == [("Late", 2)]


@pytest.mark.parametrize("first", [1, LARGE], ids=["small", "stored"])
def test_a_join_keeps_its_members_while_an_item_is_redriven_for_months(operate, first):
    work = Breakable(2)

    def handler(event):
        return members(event) if isinstance(event, dict) else work(event)

    def program():
        join = ff.Reducer("all", ff.All(), HANDLER, to=ff.Runs("jobs"))
        ff.SprayFanout("list", worker=HANDLER, to=join)

    stack = operate(program, handler)
    chain = stack.send("list", [first, 2, 3])
    for _ in range(9):
        stack.advance("10d")
        stack.redrive(function="worker")  # nobody answers the join's own alarm
    stack.wait()
    work.broken.clear()
    stack.redrive(function="worker")
    stack.wait()

    assert stack.get_run("jobs", chain).result == [first, 2, 3]


def test_a_long_join_is_renewed_in_sections(operate):
    work = Breakable(0)
    stack = operate(list_into(), work)
    stack.account.sizes = Sizes(page_items=2, section_pages=2)
    stack.send("list", list(range(11)))
    redrive_for(stack, 40)
    work.broken.clear()
    stack.redrive()
    stack.wait()
    assert groups(stack) == [list(range(11))]


def test_a_join_that_raises_no_alarm_keeps_its_members_while_more_come(operate):
    stack = operate(list_into(on_deadline="dismiss"), work := Breakable(1, 2, 3, 4, 5))
    stack.send("list", list(range(6)))
    while work.broken:
        stack.advance("10d")
        work.broken.pop()
        stack.redrive()
    stack.wait()
    assert groups(stack) == [list(range(6))]


def test_an_overdue_group_always_has_a_dead_letter_and_keeps_its_key(operate):
    def program():
        ff.Reducer("pairs", ff.Count(2), group_by="key", to=aws.sqs.Queue("out"))

    stack = operate(program)
    stack.send("pairs", {"key": "k", "n": 1})
    for _ in range(12):
        stack.advance("5d")
        assert set(errors(stack)) == {("join", "DeadlineExceeded")}
    stack.send("pairs", {"key": "k", "n": 2})
    stack.wait()
    assert [[each["n"] for each in group] for group in groups(stack)] == [[1, 2]]


def test_a_late_item_of_an_abandoned_join_is_kept(operate):
    work = Breakable(2)
    stack = operate(list_into(), work)
    chain = stack.send("list", [1, 2])
    stack.wait()
    stack.cli("join", "abandon", "all", "--chain", chain)
    work.broken.clear()
    stack.redrive()
    stack.wait()
    assert [(letter.error[:4], letter.payload) for letter in stack.dead_letters()] == [("Late", 2)]


def test_a_redrive_leaves_a_late_letter_and_says_so(operate):
    stack = operate(list_into(ff.All(tolerate=1)), work := Breakable(2))
    stack.send("list", [1, 2])
    stack.wait()
    work.broken.clear()
    stack.redrive()
    stack.wait()
    [before] = stack.dead_letters()

    assert stack.cli("dlq", "redrive", "--dry-run").stdout.count("Would send 0") == 1
    said = stack.cli("dlq", "redrive")
    stack.wait()

    assert "Sent 0" in said.stdout and "Left 1 late message" in said.stderr
    assert [letter.letter_id for letter in stack.dead_letters()] == [before.letter_id]


def test_the_members_of_a_redriven_event_outlive_their_first_month(operate):
    def handler(event):
        if is_broken:
            raise fanfold.Fail("broken")
        return [len(each) for each in fanfold.members(event)]

    def program():
        reader = ff.BufferedWorker("reader", HANDLER, to=aws.sqs.Queue("out"))
        ff.SprayFanout("list", to=ff.Reducer("all", ff.All(), to=reader))

    is_broken, stack = True, operate(program, handler)
    stack.send("list", [LARGE, "ab"])
    redrive_for(stack, 60)
    is_broken = False
    stack.redrive()
    stack.wait()
    assert stack.received("out") == [[len(LARGE), 2]]


def test_a_loop_may_take_longer_than_its_data_is_kept(operate):
    def program():
        ff.LoopingStateMachine("loop", PASSING, wait="7d", to=aws.sqs.Queue("out"))

    stack = operate(program)
    stack.account.sizes = Sizes(page_items=40)
    stack.send("loop", list(range(70)))
    stack.advance("500d")
    assert (groups(stack), errors(stack)) == ([list(range(70))], [])


def test_a_run_is_kept_for_as_long_as_its_waits_go_on(operate):
    def program():
        ff.Delay("first", "300d", to=ff.Delay("second", "300d", to=ff.Runs("jobs")))

    stack = operate(program)
    chain = stack.send("first", "order")
    started = stack.get_run("jobs", chain).started
    stack.advance("601d")
    run = stack.get_run("jobs", chain)
    assert (run.result, run.started) == ("order", started)


def test_an_item_that_outlives_its_run_does_not_start_it_again(operate):
    def program():
        join = ff.Reducer("all", ff.All(tolerate=1), to=ff.Runs("jobs", keep="1h"))
        ff.SprayFanout("list", worker=HANDLER, to=join)

    stack = operate(program, work := Breakable(2))
    chain = stack.send("list", [1, 2])
    stack.advance("1d")
    work.broken.clear()
    stack.redrive()
    stack.wait()

    assert errors(stack) == [("unmatched", "Late")]
    with pytest.raises(LookupError):
        state(stack, chain)


def test_dropping_a_deadlines_letter_leaves_no_run_failed_without_one(operate):
    def program():
        join = ff.Reducer("all", ff.All(), deadline="1h", to=ff.Runs("jobs"))
        ff.SprayFanout("list", worker=ff.Handler(HANDLER, rate="1/h"), to=join)

    stack = operate(program)
    chain = stack.send("list", [1, 2, 3, 4, 5])
    stack.advance("70m", wait=False)
    assert (state(stack, chain), errors(stack)) == ("failed", [("join", "DeadlineExceeded")])
    stack.cli("dlq", "drop")
    stack.advance("1m", wait=False)
    assert (state(stack, chain), errors(stack)) == ("running", [])


@pytest.mark.parametrize("pause", ["1h", "3d"])
def test_a_paused_loop_goes_on_when_it_is_unpaused(operate, pause):
    def program():
        ff.LoopingStateMachine("loop", PASSING, wait="1m", to=ff.Runs("jobs"))

    stack = operate(program)
    chain = stack.send("loop", [1, 2, 3, 4])
    stack.advance("90s", wait=False)
    stack.cli("pause", "loop")
    stack.advance(pause, wait=False)
    assert len(stack.handled("loop.worker")) < 4
    stack.cli("unpause", "loop")
    stack.advance("1h")
    assert (state(stack, chain), errors(stack)) == ("done", [])
    assert stack.handled("loop.worker") == [1, 2, 3, 4]


def count_of_one():
    ff.BufferedWorker(
        "work", HANDLER, retries=0, to=ff.Reducer("one", ff.Count(1), to=aws.sqs.Queue("out"))
    )


def test_a_duplicate_that_is_held_up_for_months_joins_no_second_group(operate):
    work = Breakable(1)
    stack = operate(count_of_one, work)
    stack.send("work", 1, id="order-7")
    stack.wait()
    work.broken.clear()
    stack.send("work", 1, id="order-7")
    stack.wait()
    work.broken.append(1)
    redrive_for(stack, 60)
    work.broken.clear()
    stack.redrive()
    stack.wait()

    assert groups(stack) == [[1]]
    assert stack.dead_letters() == []


def worker_before(flow):
    return lambda: ff.BufferedWorker("work", HANDLER, retries=0, to=flow(aws.sqs.Queue("out")))


@pytest.mark.parametrize("resent", ["0s", "20d"])
@pytest.mark.parametrize("flow", ["fan-out", "parallel"])
def test_a_duplicate_that_outlives_its_list_makes_no_second_group(operate, flow, resent):
    work = Breakable()
    stack = operate(worker_before(FLOWS[flow]), work)
    stack.send("work", [1, 2], id="order-7")
    stack.advance(resent)
    stack.wait()
    work.broken.append([1, 2])
    stack.send("work", [1, 2], id="order-7")
    first = stack.received("out")
    redrive_for(stack, 20 if resent == "20d" else 60)
    work.broken.clear()
    stack.redrive()
    stack.wait()

    assert [numbers_in(event) for event in first] == [[1, 2]]
    assert [event for event in stack.received("out") if event not in first] == []
    assert stack.dead_letters() == []


@pytest.mark.parametrize("flow", ["fan-out", "parallel"])
@pytest.mark.parametrize(("numbers", "sent"), [([3, 4], "1h"), ([1, 2], "31d")])
def test_new_work_that_is_held_up_is_not_taken_for_a_duplicate(operate, flow, numbers, sent):
    work = Breakable()
    stack = operate(worker_before(FLOWS[flow]), work)
    stack.send("work", [1, 2], id="monthly")
    stack.advance(sent)
    work.broken.append(numbers)
    stack.send("work", numbers, id="monthly")
    redrive_for(stack, 40)
    work.broken.clear()
    stack.redrive()
    stack.wait()

    assert [numbers_in(event) for event in stack.received("out")][-1:] == [numbers]
    assert stack.dead_letters() == []


def reminding(flow, job):
    def program():
        out = aws.sqs.Queue("out")
        it = ff.Reducer("it", ff.Count(1), to=out) if flow == "count" else FLOWS[flow](out)
        job(ff.Handler(HANDLER, env={"IT": it.ref}, grants=[ff.write(it)]))

    return program


@pytest.mark.parametrize("flow", ["count", "fan-out"])
def test_one_long_job_may_use_an_id_again_after_a_month(operate, flow):
    def job(handler):
        again = ff.Delay("wait", "40d", to=ff.BufferedWorker("last", handler))
        ff.BufferedWorker("first", handler, to=again)

    def remind(payload):
        if payload == "go":
            fanfold.send(os.environ["IT"], [1], id="reminder")
        return payload

    stack = operate(reminding(flow, job), remind)
    stack.send("first", "go")
    stack.advance("41d")

    assert len(stack.received("out")) == 2
    assert stack.dead_letters() == []


@pytest.mark.parametrize("given", [None, "reminder"])
@pytest.mark.parametrize("flow", ["count", "fan-out"])
def test_a_slow_loop_may_send_the_same_message_again(operate, flow, given):
    def remind(week):
        if week % 6 == 0:
            fanfold.send(os.environ["IT"], [1], id=given)

    stack = operate(reminding(flow, lambda h: ff.LoopingStateMachine("job", h, wait="7d")), remind)
    stack.send("job", list(range(13)))
    stack.advance("90d")

    assert len(stack.received("out")) == 3
    assert stack.dead_letters() == []


def test_new_work_may_use_an_id_that_a_reducer_saw_a_month_ago(operate):
    stack = operate(count_of_one, Breakable())
    for _ in range(2):
        stack.send("work", 1, id="monthly")
        stack.advance("30d")

    assert groups(stack) == [[1], [1]]
