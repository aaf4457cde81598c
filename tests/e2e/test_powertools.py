import json

import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from support import APP, log_lines, sink, take, work


def program():
    out = sink("out")
    table = aws.dynamodb.Table(
        "seen",
        hash_key="id",
        attributes=[{"name": "id", "type": "S"}],
        billing_mode="PAY_PER_REQUEST",
    )
    charge = ff.Handler(
        f"{APP.parent}/powertools_app/orders.charge",
        env={"TABLE": table.name},
        grants=[ff.read(table), ff.write(table)],
    )
    ff.ComposablePipeline("pipeline", {"worker": charge}, to=out)
    ff.BufferedWorker("buffered", charge, to=out)
    ff.LoopingStateMachine("loop", charge, load=work("wrap"), finish=work("only"), to=out)


@pytest.fixture(scope="module")
def stack():
    with local_stack(program) as stack:
        yield stack


@pytest.mark.parametrize("name", ["pipeline", "buffered", "loop"])
def test_a_handler_works_under_powertools_logger_and_idempotency(stack, name):
    results = []
    for _ in range(2):
        stack.send(name, {"order": name})
        results += take(stack, "out")

    first, second = results
    assert first == second
    [line] = [json.loads(line) for line in log_lines(stack, name, "worker") if "charged" in line]
    assert line["function_name"] == stack.manifest(name).functions["worker"].name
