import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from support import eventually, sink, work


def indexing(spell=ff.Stream, **stream):
    def program():
        key = {"hash_key": "id", "attributes": [{"name": "id", "type": "S"}]}
        table = aws.dynamodb.Table(
            "orders", name="orders", billing_mode="PAY_PER_REQUEST", **key, **stream
        )
        ff.BufferedWorker("index", work("same"), fifo=True, triggers=spell(table), to=sink("out"))

    return program


def test_a_table_needs_a_stream_and_its_trigger_outlasts_another_spelling(engine):
    stack = engine.stack(indexing(), {"fanfold:alarms": False})
    with pytest.raises(Exception, match="the table orders has no stream"):
        stack.preview()

    stream = {"stream_enabled": True, "stream_view_type": "NEW_AND_OLD_IMAGES"}
    stack.program = indexing(**stream)
    stack.up()
    assert not stack.resources(":MetricAlarm")
    mappings = {each["id"] for each in stack.resources(":EventSourceMapping")}
    functions = engine.client("lambda")
    listed = functions.list_event_source_mappings()["EventSourceMappings"]
    [uuid] = {each["UUID"] for each in listed if ":dynamodb:" in each["EventSourceArn"]} & mappings
    functions.update_event_source_mapping(UUID=uuid, Enabled=False)
    for edit in {"spell": lambda table: []}, {"stream_view_type": "NEW_IMAGE"}:
        stack.program = indexing(**stream | edit)
        with pytest.raises(Exception, match=r"index\.fanfold-stream-orders may not have read"):
            stack.preview()

    stack.program = indexing(lambda table: ff.Stream(table.stream_arn), **stream)
    stack.up()
    assert {each["id"] for each in stack.resources(":EventSourceMapping")} == mappings

    engine.client("dynamodb").put_item(TableName="orders", Item={"id": {"S": "a"}})
    functions.update_event_source_mapping(UUID=uuid, Enabled=True)
    [change] = eventually(lambda: engine.take(stack.outputs["out"]))
    assert (change["event"], change["new"]) == ("INSERT", {"id": "a"})

    # The keeper reads the stream, and finds its last change in the function's log.
    stack.program = indexing(**stream | {"stream_view_type": "NEW_IMAGE"})
    stack.up()
    assert uuid not in {each["id"] for each in stack.resources(":EventSourceMapping")}
    engine.client("dynamodb").put_item(TableName="orders", Item={"id": {"S": "b"}})
    [change] = eventually(lambda: engine.take(stack.outputs["out"]))
    assert change["new"] == {"id": "b"}
    stack.up()
    assert stack.preview() == []
