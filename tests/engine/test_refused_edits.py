import importlib

import pulumi
import pytest
from pulumi.automation import CommandError, ConfigValue

import pulumi_fanfold as ff
from fanfold_tools.operations.pause import pause, pause_state, unpause
from pulumi_fanfold.resources.guard import update
from support import sink, work

SAME, DOUBLE = work("same"), ff.Handler(work("double"), retries=0)
NO_NUMBER = {"it": "cannot be doubled"}


def before():
    ff.BufferedWorker("mail", DOUBLE, to=sink("out"))
    ff.ComposablePipeline("order", {"first": SAME, "second": DOUBLE, "unused": SAME})
    ff.Delay("later", "3d")
    ff.Reducer("pairs", ff.Count(2))
    ff.BufferedWorker("idle", SAME)


def careless():
    ff.BufferedWorker("mail", DOUBLE, fifo=True, to=sink("out"))
    ff.ComposablePipeline("order", {"first": SAME, "unused": SAME})
    ff.Reducer("pairs", ff.All())
    ff.BufferedWorker("added", SAME)


def only_the_import():
    importlib.reload(update)


def careful():
    renamed = pulumi.ResourceOptions(aliases=[pulumi.Alias(name="mail")])
    ff.BufferedWorker("post", DOUBLE, to=sink("out"), opts=renamed)
    ff.ComposablePipeline("order", {"first": SAME, "second": DOUBLE})
    ff.Delay("later", "1d")
    ff.BufferedWorker("idle", SAME, fifo=True)


def refusal(command):
    with pytest.raises(CommandError) as refused:
        command()
    return str(refused.value)


def test_an_edit_that_would_lose_work_is_refused_before_anything_changes(engine):
    stack = engine.stack(before)
    stack.up()
    live = stack.operations()
    live.send("mail", NO_NUMBER)
    live.send("order", NO_NUMBER, steps=["second"])
    live.send("later", 1)
    live.send("pairs", 1)
    engine.wait(timeout=240)
    pause(live, "mail")
    pause(live, "idle")
    for number in range(10):
        live.send("mail", number)
    deployed = {each["urn"]: each.get("outputs") for each in stack.resources()}

    # The Automation API's `up` skips the preview.
    stack.program = careless
    text = refusal(stack.up)
    for reason in (
        "mail.worker has 10 queued messages",
        "mail.worker has 1 dead letter",
        "order.second has 1 dead letter",
        "later has 1 delayed message",
        "pairs cannot change between ff.All and another strategy",
    ):
        assert reason in text
    assert {each["urn"]: each.get("outputs") for each in stack.resources()} == deployed

    stack.program = only_the_import
    assert "pairs has 1 open group" in refusal(stack.preview)

    stack.program = before
    stack.auto.set_config("aws:region", ConfigValue("eu-west-1"))
    assert "mail.worker has 10 queued messages" in refusal(stack.preview)
    stack.auto.set_config("aws:region", ConfigValue(stack.region))

    stack.program = careful
    stack.cli("config", "set", "--path", "fanfold:discard[0]", "pairs")
    changes = stack.up()

    deleted = {name for op, kind, name, _ in changes if op == "delete" and kind.endswith(":Queue")}
    assert {"order--unused--dlq", "pairs--join--queue"} <= deleted
    assert all(name.startswith(("order--unused--", "pairs--")) for name in deleted)
    alarms = {name: op for op, kind, name, _ in changes if kind.endswith(":MetricAlarm")}
    assert {name for name, op in alarms.items() if "replace" in op} == {"idle--worker--dlq"}
    live = stack.operations()
    assert pause_state(live, live.manifest("idle")) == "working"
    unpause(live, "post")
    engine.wait(timeout=240)
    assert sorted(engine.take(stack.outputs["out"])) == [2 * number for number in range(10)]
    assert sorted(each.where for each in live.dead_letters()) == ["order.second", "post.worker"]
    rules = engine.client("s3").get_bucket_lifecycle_configuration(
        Bucket=live.manifest("later").bucket
    )["Rules"]
    assert [(rule["Filter"]["Prefix"], rule["Expiration"]) for rule in rules] == [
        ("data/", {"Days": 3 + 29}),
        ("split/", {"Days": 400}),
    ]
