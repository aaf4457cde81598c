"""Each kind of dead letter is read, and goes back to where it failed."""

import json
from contextlib import contextmanager

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.transport.sender import Sender
from fanfold_tools import local_stack
from support import Props, eventually, letters, mend, sink, take, work


def program():
    props, out = Props(), sink("out")
    obey, same = props.handler("obey"), work("same")
    ff.ComposablePipeline("steps", {"obey": obey, "tagger": work("tagger")}, to=out)
    ff.ComposablePipeline("relayed", {"obey": obey, "tagger": work("tagger")}, retries=3, to=out)
    ff.BufferedWorker("queue", obey, to=out)
    ff.BufferedWorker("fifo", obey, fifo=True, to=out)
    ff.LoopingStateMachine("loop", obey, finish=work("listed"), to=out)
    total = ff.Reducer("total", ff.All(), work("listed"), to=out)
    ff.SprayFanout("spray", to=total)
    ff.SprayFanout("direct", worker=same, buffer=False, to=total)
    ff.Reducer("deadline", ff.Count(2), work("listed"), deadline=1, to=out)
    ff.Reducer("single", ff.Count(1), work("listed"), to=out)
    ff.Reducer("when", ff.When(work("reaches_ten")), work("listed"), to=out)

    news = aws.sns.Topic("news")
    pulumi.export("news", news.arn)
    triggers = [ff.Topic(news), ff.Events({"source": ["shop"]})]
    ff.BufferedWorker("listener", work("whoami"), triggers=triggers, to=out)
    daily = ff.Schedule("rate(1 day)", payload={"day": 1})
    ff.ComposablePipeline("daily-steps", {"tagger": work("tagger")}, triggers=[daily], to=out)
    ff.BufferedWorker("daily-queue", same, triggers=[daily], to=out)

    topic, bus = aws.sns.Topic("topic"), aws.cloudwatch.EventBus("bus", name="other")
    ff.BufferedWorker("behind-topic", same, triggers=[ff.Topic(topic)], to=out)
    ff.BufferedWorker("behind-bus", same, triggers=[ff.Events({"source": ["bus"]}, bus)], to=out)
    function = ff.ComposablePipeline("plain", {"report": props.handler("report")})
    targets = {
        "queue": out,
        "topic": topic,
        "bus": bus,
        "function": function.functions["report"],
        "component": ff.BufferedWorker("routed", same, to=out),
    }
    fields = {"id": "$.detail.items[0].order-id"}
    routes = {kind: ff.Route({"source": [kind]}, to) for kind, to in targets.items()}
    routes["transformed"] = ff.Route({"source": ["transformed"]}, out, fields)
    pulumi.export("router", ff.EventRouter("router", routes).bus.name)


@pytest.fixture(scope="module")
def stack():
    with local_stack(program, config={"fanfold:defaults": {"retries": 0}}) as stack:
        yield stack


def redriven(stack, name, function, error, sink="out"):
    """What comes out once the component's one dead letter is sent again."""
    [letter] = letters(stack, name)
    assert letter.function == function and error in letter.error, letter
    assert take(stack, sink) == []
    assert stack.redrive(name) == 1
    results = take(stack, sink)
    assert stack.dead_letters(name) == []
    return results


@contextmanager
def denied(stack, role, action, resource="*"):
    [found] = [r for r in stack.deployment.of_type("Role") if r.name == role]
    names = {"RoleName": found.outputs["name"], "PolicyName": "outage"}
    statement = {"Effect": "Deny", "Action": action, "Resource": resource}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    stack.client("iam").put_role_policy(**names, PolicyDocument=policy)
    yield
    stack.wait(timeout=240)
    stack.client("iam").delete_role_policy(**names)


@contextmanager
def closed_queue(stack, name):
    sqs, url = stack.client("sqs"), stack.manifest(name).queues["worker"].url
    before = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])["Attributes"]
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": ""})
    yield
    stack.wait()
    sqs.set_queue_attributes(QueueUrl=url, Attributes=before)


def put_event(stack, source, detail, bus="default"):
    entry = {"Source": source, "DetailType": "t", "Detail": json.dumps(detail), "EventBusName": bus}
    stack.client("events").put_events(Entries=[entry])


@pytest.mark.parametrize(
    ("name", "function", "added"),
    [
        pytest.param("steps", "obey", {"trail": ["tagger"]}, id="a step"),
        pytest.param("relayed", "obey", {"trail": ["tagger"]}, id="after many retries"),
        pytest.param("queue", "worker", {}, id="our own letter"),
        pytest.param("fifo", "worker", {}, id="FIFO"),
    ],
)
@pytest.mark.parametrize("size", [1, 300_000])
def test_a_handlers_failure(stack, name, function, added, size):
    item = {"do": "fail until mended", "switch": f"{name}/{size}/", "text": "x" * size}
    stack.send(name, item)
    assert letters(stack, name)[0].payload == item
    mend(stack, item["switch"])
    assert redriven(stack, name, function, "KeyError") == [item | added]


def test_a_malformed_message_goes_back_as_it_came(stack):
    body, sqs = {"_fanfold": {"v": 99}, "a": 1}, stack.client("sqs")
    sqs.send_message(QueueUrl=stack.manifest("queue").entry.url, MessageBody=json.dumps(body))
    [before] = letters(stack, "queue")

    assert stack.redrive("queue") == 1

    [after] = letters(stack, "queue")
    assert after.letter_id != before.letter_id
    assert before.payload == after.payload == body and "format 99" in after.error
    sqs.purge_queue(QueueUrl=stack.manifest("queue").dead_letter_queues["worker"].url)


@pytest.mark.parametrize("name", ["queue", "fifo"])
def test_a_message_that_the_queues_policy_moved(stack, name):
    functions, sqs = stack.client("lambda"), stack.client("sqs")
    entry = stack.manifest(name).entry
    [mapping] = functions.list_event_source_mappings(EventSourceArn=entry.arn)[
        "EventSourceMappings"
    ]
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    chain = stack.send(name, {"a": 1})
    asking = {"QueueUrl": entry.url, "VisibilityTimeout": 0, "WaitTimeSeconds": 0}
    while sqs.receive_message(**asking).get("Messages"):
        pass
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)

    assert letters(stack, name)[0].chain == chain
    assert redriven(stack, name, "worker", "NotDelivered") == [{"a": 1}]


def test_a_topics_message_that_its_queue_refused(stack):
    with closed_queue(stack, "listener"):
        stack.client("sns").publish(
            TopicArn=stack.outputs["news"],
            Message="plain text",
            MessageAttributes={"region": {"DataType": "String", "StringValue": "eu"}},
        )
    [result] = redriven(stack, "listener", "worker", "AccessDenied")
    assert (result["event"], result["attributes"]) == ("plain text", {"region": "eu"})


def test_an_item_that_its_fanouts_queue_refused_still_joins(stack):
    with closed_queue(stack, "spray"):
        stack.send("spray", [7])
    assert redriven(stack, "spray", "worker", "AccessDenied") == [[7]]


def test_an_item_that_its_subscribed_function_refused_still_joins(stack):
    [permission] = [r for r in stack.deployment.of_type("Permission") if r.name == "direct--worker"]
    stack.client("lambda").remove_permission(
        FunctionName=permission.inputs["function"], StatementId=permission.outputs["statementId"]
    )
    stack.send("direct", [7])
    assert redriven(stack, "direct", "worker", "AccessDenied") == [[7]]


def test_an_event_that_a_triggers_rule_could_not_deliver(stack):
    [target] = [r for r in stack.deployment.of_type("EventTarget") if r.name.startswith("listener")]
    [role] = [
        r for r in stack.deployment.of_type("Role") if r.outputs["arn"] == target.inputs["roleArn"]
    ]
    with denied(stack, role.name, "sqs:SendMessage"):
        put_event(stack, "shop", {"order": 1})
    [result] = redriven(stack, "listener", "worker", "NO_PERMISSIONS")
    assert result["event"] == {"order": 1}
    assert result["attributes"] == {"source": "shop", "detail-type": "t"}


DETAIL = {"items": [{"order-id": 5}]}


@pytest.mark.parametrize(
    ("route", "sink", "expected"),
    [
        ("queue", "out", DETAIL),
        ("topic", "out", DETAIL),
        ("function", "notes", {"report": DETAIL}),
        ("component", "out", DETAIL),
        ("bus", "out", DETAIL),
        ("transformed", "out", {"id": 5}),
    ],
)
def test_an_event_that_a_route_could_not_deliver_arrives_as_others_do(stack, route, sink, expected):
    put_event(stack, route, DETAIL, stack.outputs["router"])
    assert take(stack, sink) == [expected]
    with denied(stack, f"router--fanfold-rule-{route}", "*"):
        put_event(stack, route, DETAIL, stack.outputs["router"])
    assert redriven(stack, "router", route, "NO_PERMISSIONS", sink) == [expected]


def test_a_schedule_that_could_not_start_a_function_or_reach_a_queue(stack):
    queue = stack.manifest("daily-queue").entry.arn
    with (
        denied(stack, "daily-steps--fanfold-scheduler", "lambda:InvokeFunction"),
        denied(stack, "daily-queue--fanfold-scheduler", "sqs:SendMessage", queue),
    ):
        stack.fire_schedules()
    tagged = {"day": 1, "trail": ["tagger"]}
    assert redriven(stack, "daily-steps", "tagger", "AccessDenied") == [tagged]
    assert redriven(stack, "daily-queue", "worker", "AccessDenied") == [{"day": 1}]


def test_rows_that_a_reducers_stream_gave_up_on(stack):
    # It can neither count the row, nor put it off to its own queue.
    join = stack.manifest("total")
    table = join.entry.arn.replace(":sqs:", ":dynamodb:").rpartition(":")[0] + ":table/*"
    actions = ["dynamodb:UpdateItem", "sqs:SendMessage"]
    with denied(stack, "total--join", actions, [table, join.entry.arn]):
        stack.send("spray", [1])
    assert redriven(stack, "total", "join", "StreamFailure") == [[1]]


def test_a_missed_deadline_is_extended(stack):
    chain = stack.send("deadline", 1, chain="slow")
    [first] = eventually(lambda: letters(stack, "deadline"))
    assert stack.redrive("deadline") == 1
    [second] = eventually(lambda: letters(stack, "deadline"))
    assert second.letter_id != first.letter_id

    stack.send("deadline", 2, chain=chain)
    assert take(stack, "out") == [[1, 2]]
    assert redriven(stack, "deadline", "join", "DeadlineExceeded") == []


def refused_by(stack, name):
    chain = stack.send(name, 1, chain=name)
    take(stack, "out")
    stack.send(name, "bad", chain=chain)
    [letter] = letters(stack, name)
    return letter


def test_a_message_that_a_condition_refused_is_judged_again(stack):
    before = refused_by(stack, "when")

    assert stack.redrive("when", function="condition") == 1

    [after] = letters(stack, "when")
    assert after.letter_id != before.letter_id
    assert (after.function, after.payload, after.chain) == ("condition", "bad", "when")
    assert "TypeError" in after.error


def test_a_late_message_is_left_where_it_is(stack):
    before = refused_by(stack, "single")

    assert stack.redrive("single") == 0

    [after] = letters(stack, "single")
    assert (after.letter_id, after.function, after.payload) == (
        before.letter_id,
        "unmatched",
        "bad",
    )
    assert "Late" in after.error


def test_a_loop_resumes_at_the_item_that_failed(stack):
    items = [{"note": 0}, {"note": 1, "do": "fail until mended", "switch": "loop"}, {"note": 2}]
    stack.send("loop", items)
    assert letters(stack, "loop")[0].index == 1
    mend(stack, "loop")
    assert redriven(stack, "loop", "worker", "KeyError") == [items]
    assert [each["note"] for each in take(stack, "notes")] == [0, 1, 1, 2]


def test_a_loop_whose_state_machine_could_call_no_function(stack):
    with denied(stack, "loop--fanfold-machine", "lambda:InvokeFunction"):
        stack.send("loop", [1, 2])
    assert redriven(stack, "loop", "worker", "Lambda.AccessDeniedException") == [[1, 2]]


def test_the_cursor_of_a_state_machine_that_could_not_reach_the_relay_either(stack):
    relay = stack.manifest("loop").queues["fanfold-relay"].name
    resources = ["arn:aws:lambda:*", f"arn:aws:sqs:*:*:{relay}"]
    with denied(stack, "loop--fanfold-machine", ["lambda:Invoke*", "sqs:SendMessage"], resources):
        stack.send("loop", [1, 2])
    assert redriven(stack, "loop", "worker", "Unreachable") == [[1, 2]]


def test_a_retry_that_the_relay_never_sent(stack):
    manifest = stack.manifest("steps")
    queue = Target("queue", "arn:aws:sqs:us-east-1::", manifest.dead_letter_queues["obey"].url)
    retry = Message("chain", "id", Payload({}), route=("tagger",)).with_attempts(failed=1)
    waiting = retry.for_relay(manifest.functions["obey"].name)
    Sender(stack.cloud, "test").post(queue._replace(bucket=manifest.bucket), waiting)

    assert redriven(stack, "steps", "obey", "NotRetried") == [{"trail": ["tagger"]}]
