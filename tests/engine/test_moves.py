import pytest
from pulumi.automation import CommandError, ConfigValue

import pulumi_fanfold as ff
from engine.harness import REGION

AWAY = "eu-west-1"


def test_what_arrives_in_the_old_region_during_a_move_is_kept(engine):
    def program(once_it_has_moved=lambda arn: None):
        pairs = ff.Reducer("pairs", ff.Count(2))
        pairs.functions["fanfold-keeper"].arn.apply(once_it_has_moved)

    stack = engine.stack(program, {"fanfold:alarms": False})
    stack.up()
    live = stack.operations()
    for number in range(2):
        live.send("pairs", number)
    engine.wait(timeout=240)
    sqs, old = engine.client("sqs"), live.manifest("pairs").dead_letter_queues["join"].url

    stack.auto.set_config("aws:region", ConfigValue(AWAY))
    stack.program = lambda: program(lambda _: sqs.send_message(QueueUrl=old, MessageBody="1"))
    with pytest.raises(CommandError, match=r"(?s)stopped before.*pairs\.join has 1 dead letter"):
        stack.up()

    stack.program = program
    with pytest.raises(CommandError, match=rf"pairs\.join has 1 dead letter\. They are in {old}"):
        stack.preview()
    assert engine.take(old) == [1]
    stack.up()

    assert {each["outputs"]["arn"].split(":")[3] for each in stack.resources(":Queue")} == {AWAY}
    assert not engine.client("sqs", REGION).list_queues().get("QueueUrls")
