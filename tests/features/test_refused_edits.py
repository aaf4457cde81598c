"""An update that would delete work is refused. tests/engine has the same under the real engine."""

from datetime import date, timedelta
from unittest.mock import Mock

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.keeper import sweep
from fanfold_tools import memory_stack
from fanfold_tools.operations.pause import pause
from pulumi_fanfold.resources.guard import update
from pulumi_fanfold.resources.guard.expiry import rule_after
from support import work

SAME, FAILS = work("same"), ff.Handler(work("double"), retries=0)
LARGE = "x" * 2_000_000
NO_NUMBER = {"it": "cannot be doubled"}


def nothing():
    pass


def worker(name="it", **options):
    return lambda: ff.BufferedWorker(name, FAILS, **options)


def pipeline(*steps, **options):
    handlers = {"first": SAME} | dict.fromkeys(steps, FAILS)
    return lambda: ff.ComposablePipeline("it", handlers, **options)


def fanout(**options):
    return lambda: ff.SprayFanout("it", worker=FAILS, **options)


def reducer(strategy):
    return lambda: ff.Reducer("it", strategy, deadline="10m")


def loop(**options):
    return lambda: ff.LoopingStateMachine("it", SAME, **options)


def runs():
    ff.ComposablePipeline("start", {"first": SAME}, to=ff.Runs("it", keep="1h"))


def queues(stack):
    return {each.id for each in stack.deployment.of_type("Queue") if each.is_fanfolds}


def dlq_of(stack):
    return stack.manifest("it").dead_letter_queues["worker"].url


def take_one(stack, url):
    [letter] = stack.client("sqs").receive_message(QueueUrl=url)["Messages"]
    stack.client("sqs").delete_message(QueueUrl=url, ReceiptHandle=letter["ReceiptHandle"])


def break_keepers(stack):
    for each in stack.deployment.of_type("Function"):
        if each.name.endswith("keeper"):
            stack.client("lambda").put_function_concurrency(
                FunctionName=each.outputs["name"], ReservedConcurrentExecutions=0
            )


def was(name):
    return pulumi.ResourceOptions(aliases=[pulumi.Alias(name=name)])


LETTER = "it.worker has 1 dead letter"


@pytest.mark.parametrize(
    ("before", "payload", "after", "config", "refusal"),
    [
        (worker(), NO_NUMBER, nothing, {}, LETTER),
        (worker(), NO_NUMBER, worker("other"), {}, LETTER),
        (worker(), NO_NUMBER, worker(fifo=True), {}, LETTER),
        (worker(), NO_NUMBER, fanout(), {}, LETTER),
        (worker(), NO_NUMBER, worker(), {"aws:region": "eu-west-1"}, LETTER),
        (pipeline("a_b"), NO_NUMBER, pipeline("c"), {}, "it.a_b has 1 dead letter"),
        (lambda: ff.Delay("it", "10m"), 1, nothing, {}, "it.timer has 1 queued message"),
        (lambda: ff.Delay("it", "3d"), 1, nothing, {}, "it has 1 delayed message"),
        (lambda: ff.Callback("it", SAME), 1, nothing, {}, "it has 1 unanswered token"),
        (reducer(ff.Count(2)), 1, nothing, {}, "it has 1 open group"),
        (reducer(ff.Count(2)), 1, reducer(ff.All()), {}, "it cannot change between ff.All"),
        (
            lambda: ff.LoopingStateMachine("it", SAME, wait="1h"),
            [1, 2],
            nothing,
            {},
            "1 running loop",
        ),
    ],
)
def test_work_is_deleted_only_if_the_config_names_it(before, payload, after, config, refusal):
    with memory_stack(before) as stack:
        stack.send("it", payload)
        stack.advance("5s", wait=False)
        deployed = stack.deployment

        with pytest.raises(ValueError, match=refusal) as refused:
            stack.update(after, config=config)

        assert stack.deployment is deployed
        names = str(refused.value).rpartition("fanfold:discard: ")[2].removesuffix(".").split(", ")
        stack.update(after, config=config | {"fanfold:discard": names})
        assert not [each for each in stack.deployment.warnings if "fanfold:discard" in each]


@pytest.mark.parametrize(
    ("before", "payload", "after"),
    [
        (worker(), 1, worker(fifo=True)),
        (pipeline("second"), 1, pipeline()),
        (fanout(), [1, 2], fanout(buffer=False)),
        (lambda: ff.Delay("it", "1s"), LARGE, nothing),
        (reducer(ff.Count(1)), 1, nothing),
        (loop(), [1, 2], nothing),
    ],
    ids=range(6),
)
def test_what_has_just_been_drained_is_removed_unasked(before, payload, after):
    with memory_stack(before) as stack:
        stack.send("it", payload)
        stack.advance("5s")
        had = queues(stack)

        stack.update(after)

        assert had - queues(stack)


def test_a_settled_token_is_no_work():
    with memory_stack(lambda: ff.Callback("it", SAME)) as stack:
        stack.send("it", 1)
        stack.wait()
        [table] = stack.deployment.of_type("Table")
        [row] = stack.client("dynamodb").scan(TableName=table.outputs["name"])["Items"]
        stack.resume("it", row["token"]["S"], "done")
        stack.wait()

        stack.update(nothing)

        assert not queues(stack)


def test_a_run_is_work_for_as_long_as_it_can_be_read():
    with memory_stack(runs) as stack:
        stack.send("start", 1)
        stack.wait()
        with pytest.raises(ValueError, match="it has 1 readable run"):
            stack.update(nothing)

        stack.advance("2h")
        stack.update(nothing)


def test_a_router_of_plain_routes_is_counted_too():
    def program():
        ff.EventRouter("it", {"all": ff.Route({"source": ["a"]}, to=aws.sqs.Queue("out"))})

    with memory_stack(program) as stack:
        url = stack.manifest("it").dead_letter_queues["all"].url
        stack.client("sqs").send_message(QueueUrl=url, MessageBody="{}")
        with pytest.raises(ValueError, match=r"it\.all has 1 dead letter"):
            stack.update(nothing)

        take_one(stack, url)
        stack.update(nothing)
        assert not queues(stack)


def test_what_waits_in_a_paused_pipeline_may_be_for_any_step():
    with memory_stack(pipeline("second")) as stack:
        pause(stack, "it")
        stack.send("it", 1)
        stack.wait()

        with pytest.raises(ValueError, match=r"it\.second has 1 possible retry"):
            stack.update(pipeline())


def test_a_buffer_is_kept_while_it_holds_packs():
    with memory_stack(fanout()) as stack:
        pause(stack, "it")
        url = stack.manifest("it").queues["worker-packs"].url
        stack.client("sqs").send_message(QueueUrl=url, MessageBody="1")

        with pytest.raises(ValueError, match=r"it\.worker has 1 queued message"):
            stack.update(fanout(buffer=False))


def test_a_last_trigger_is_kept_while_its_intake_holds_work():
    def program():
        pipeline(triggers=[ff.Topic(aws.sns.Topic("news"))])()

    with memory_stack(program) as stack:
        pause(stack, "it")
        url = stack.manifest("it").queues["fanfold-intake"].url
        stack.client("sqs").send_message(QueueUrl=url, MessageBody="1")

        with pytest.raises(ValueError, match=r"it\.fanfold-intake has 1 queued message"):
            stack.update(pipeline())


def test_a_step_is_kept_while_messages_flow_through_it():
    def fed(*steps):
        return lambda: ff.BufferedWorker("feed", SAME, rate="12/m", to=pipeline(*steps)())

    with memory_stack(fed("second")) as stack:
        for number in range(20):
            stack.send("feed", number)
        stack.advance("10s", wait=False)

        with pytest.raises(ValueError, match=r"it\.second is still getting messages"):
            stack.update(fed())


def test_nothing_is_asked_if_nothing_goes():
    with memory_stack(worker()) as stack:
        stack.send("it", NO_NUMBER)
        stack.wait()
        break_keepers(stack)

        stack.update(worker(memory=512))

        assert len(stack.dead_letters()) == 1


def test_a_component_that_holds_work_is_renamed_with_an_alias():
    with memory_stack(worker()) as stack:
        stack.send("it", NO_NUMBER)
        stack.wait()

        stack.update(worker("new", opts=was("it")))

        assert [each.where for each in stack.dead_letters()] == ["new.worker"]


def test_a_queue_that_a_stopped_update_replaced_is_kept_while_it_holds_work():
    with memory_stack(worker()) as stack:
        old, sqs = dlq_of(stack), stack.client("sqs")
        for changed in stack.updating(worker(fifo=True)):
            if changed.name == "it--worker--dlq" and changed.type.endswith(":Queue"):
                break
        sqs.send_message(QueueUrl=old, MessageBody="{}")

        for program in (worker(fifo=True), worker()):
            with pytest.raises(ValueError, match=f"{LETTER}. They are in {old}"):
                stack.update(program)

        take_one(stack, old)
        stack.update(worker(fifo=True))
        stack.update(worker(fifo=True))
        assert not stack.deployment.of_type("Replaced")
        with pytest.raises(Exception, match="NonExistentQueue"):
            sqs.receive_message(QueueUrl=old)


def test_a_replaced_dlq_keeps_its_alarm_until_the_update_has_made_all_its_changes():
    with memory_stack(worker()) as stack:
        old = dlq_of(stack).rpartition("/")[2]

        changes = list(stack.updating(worker(fifo=True)))

        new = dlq_of(stack).rpartition("/")[2]
        alarms = [e for e in changes if e.label == "cloudwatch.MetricAlarm it--worker--dlq"]
        assert [each.inputs["dimensions"]["QueueName"] for each in alarms] == [new, old]
        afterwards = changes[changes.index(alarms[1]) :]
        assert not [each for each in afterwards if each in stack.resources]


def stop_after(steps, label):
    assert label in (each.label for each in steps)


@pytest.mark.parametrize("is_paused_half_way", [False, True])
def test_a_paused_queue_that_a_stopped_update_replaces_is_read_again(is_paused_half_way):
    with memory_stack(worker()) as stack:
        old = stack.manifest("it").entry.url
        if is_paused_half_way:
            stop_after(stack.updating(worker(fifo=True)), "sqs.Queue it--worker--queue")
        pause(stack, "it")
        stop_after(stack.updating(worker(fifo=True)), "s3.BucketObjectv2 it--fanfold--json")

        stack.client("sqs").send_message(QueueUrl=old, MessageBody="1")
        stack.advance("20d")

        assert stack.handled("it.worker") == [1]


def test_an_update_is_refused_if_it_cannot_end_the_pause_of_a_queue_that_it_replaces(monkeypatch):
    monkeypatch.setattr(sweep, "switch_on", Mock(side_effect=PermissionError("denied")))
    with memory_stack(worker()) as stack:
        pause(stack, "it")
        with pytest.raises(ValueError, match=r"it may be paused, and must be unpaused .*denied"):
            stack.update(worker(fifo=True))

        assert not stack.manifest("it").entry.fifo


def test_an_update_ends_no_pause_of_a_queue_that_is_discarded_or_stays():
    def program(**options):
        return lambda: (worker(**options)(), worker("other")())

    with memory_stack(program()) as stack:
        for name in ("it", "other"):
            pause(stack, name)
            stack.send(name, 1)

        stack.update(program(fifo=True), config={"fanfold:discard": ["it.worker"]})
        stack.advance("1h")

        assert stack.handled("it.worker") == stack.handled("other.worker") == []


def test_a_queue_that_a_stopped_update_did_not_get_to_is_not_taken_for_replaced():
    with memory_stack(worker()) as stack:
        assert next(stack.updating(worker(fifo=True))).type.endswith(":Replaced")
        stack.send("it", NO_NUMBER)
        stack.wait()

        stack.update(worker())

        assert len(stack.dead_letters()) == 1


def test_a_drained_component_is_moved_and_then_deployed_again():
    with memory_stack(worker()) as stack:
        for _ in range(2):
            stack.update(worker(), config={"aws:region": "eu-west-1"})
        assert not stack.deployment.of_type("Replaced")


@pytest.mark.parametrize("has_new_keeper", [False, True])
def test_what_a_stopped_move_left_behind_is_counted_by_either_keeper(has_new_keeper):
    away = {"aws:region": "eu-west-1"}
    with memory_stack(worker()) as stack:
        old, sqs = dlq_of(stack), stack.client("sqs")
        [keeper] = [e for e in stack.deployment.of_type("Function") if e.name.endswith("keeper")]
        waiting = {"it--worker--dlq", "it--worker--queue", "it--bucket"}
        for changed in stack.updating(worker(), config=away):
            if changed.type.endswith((":Queue", ":Bucket")):
                waiting.discard(changed.name)
            if changed.type == keeper.type and changed.name == keeper.name:
                break
            if not (waiting or has_new_keeper):
                break
        if has_new_keeper:  # Pulumi has deleted the old one, which here only stops answering
            stack.client("lambda").put_function_concurrency(
                FunctionName=keeper.outputs["name"], ReservedConcurrentExecutions=0
            )
        sqs.send_message(QueueUrl=old, MessageBody="{}")

        with pytest.raises(ValueError, match=f"{LETTER}. They are in {old}"):
            stack.update(worker(), config=away)

        take_one(stack, old)
        stack.update(worker(), config=away)
        with pytest.raises(Exception, match="NonExistentQueue"):
            sqs.receive_message(QueueUrl=old)


def test_a_program_that_waits_for_its_own_component_goes_on(monkeypatch):
    monkeypatch.setattr(update, "PATIENCE_SECONDS", 0.1)

    def waiting(**options):
        async def program():
            await worker(**options)().ref.future()

        return program

    with memory_stack(worker()) as stack:
        stack.send("it", NO_NUMBER)
        stack.wait()

        stack.update(waiting())
        with pytest.raises(ValueError, match=LETTER):
            stack.update(waiting(fifo=True))


def test_what_cannot_be_counted_is_taken_to_hold_work():
    with memory_stack(worker()) as stack:
        break_keepers(stack)

        with pytest.raises(ValueError, match=r"it\.worker may hold work, which could not"):
            stack.update(nothing)


def test_a_name_that_is_left_in_the_config_gets_a_warning():
    with memory_stack(worker()) as stack:
        stack.update(worker(), config={"fanfold:discard": ["it"]})
        warnings = stack.deployment.warnings

    assert [each for each in warnings if each.startswith("fanfold:discard names it, but")]


def test_a_shorter_wait_does_not_expire_what_is_waiting():
    def delay(duration):
        return lambda: ff.Delay("it", duration, to=ff.BufferedWorker("out", SAME))

    with memory_stack(delay("300d")) as stack:
        stack.send("it", LARGE)
        stack.wait()

        stack.update(delay("1d"))
        stack.advance("301d")

        assert stack.handled("out.worker") == [LARGE]


def test_a_shorter_period_applies_once_each_longer_one_has_been_kept():
    def deploy(deployed, days, day):
        wanted = {"id": "expire", "expiration": {"days": days}}
        return rule_after(deployed, wanted, date(2030, 1, 1) + timedelta(day))

    held = deploy({"id": "expire", "expiration": {"days": 300}}, 100, day=0)
    assert held["expiration"] == {"days": 300}
    assert deploy(held, 100, day=301) == held
    assert deploy(held, 100, day=302) == {"id": "expire", "expiration": {"days": 100}}
    assert deploy(held, 300, day=5)["id"] == "expire"

    again = deploy(held, 30, day=290)
    assert deploy(again, 30, day=390)["expiration"]["days"] >= 100
    assert deploy(again, 30, day=392) == {"id": "expire", "expiration": {"days": 30}}


def test_work_that_arrives_during_the_update_stops_it_before_it_deletes():
    with memory_stack(pipeline("second")) as stack:
        url = stack.manifest("it").dead_letter_queues["second"].url
        sqs = stack.client("sqs")

        def program():
            component = pipeline()()
            # A function has its outputs only after the first check.
            arn = component.functions["first"].arn
            arn.apply(lambda _: sqs.send_message(QueueUrl=url, MessageBody="{}"))

        with pytest.raises(ValueError, match=r"(?s)stopped before.*it\.second has 1 dead letter"):
            stack.update(program)
