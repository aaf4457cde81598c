"""The first flow of stacks/orders as another language would write it, against the real plugin."""

from pathlib import Path

import grpc
import pytest

from deploy_check.reading import allowed, made, one, wiring
from fanfold_tools.mock_engine.mocks import mock_program
from sharing.engine import AN_OUTPUT, engine_and_plugin

ORDERS = Path(__file__).parents[2] / "stacks" / "orders"
# With one given topic, the plugin's components do not each add their own.
CONFIG = {"fanfold:alarms": {"topic": "arn:aws:sns:us-east-1:123456789012:pager"}}
AUDIT = {"path": "app/orders.audit"}
OTHER_FLOW = ("checkout", "survey", "mail", "reservations")


@pytest.fixture(scope="module")
def engine():
    with engine_and_plugin(ORDERS) as started:
        yield started


def orders(construct):
    shop = construct(
        "SprayFanout",
        "shop",
        load={"path": "app/orders.samples"},
        attributes={"region": "region"},
        triggers=[{"schedule": "rate(1 day)"}],
    )
    construct(
        "BufferedWorker",
        "shipping",
        worker={"path": "app/orders.ship"},
        fifo=True,
        groupBy="customer",
        triggers=[{"topic": shop["topic"], "filter": {"region": ["eu"]}}],
    )
    audit = construct("BufferedWorker", "audit", worker=AUDIT)
    large = {
        "pattern": {"detail": {"total": [{"numeric": [">=", 1000]}]}},
        "to": [{"ref": audit["ref"]}],
        "transform": {"order": "$.detail.id", "total": "$.detail.total"},
    }
    construct("EventRouter", "router", routes={"large": large}, triggers=[{"topic": shop["topic"]}])


@pytest.fixture(scope="module")
def in_python():
    deployment = mock_program(ORDERS, CONFIG)
    resources = deployment.resources
    resources[:] = [each for each in resources if not each.name.startswith(OTHER_FLOW)]
    return deployment


def test_it_declares_what_the_python_program_does(engine, in_python):
    def functions(deployment):
        return {each.urn: wiring(each) for each in made(deployment, "lambda:Function")}

    def policies(deployment):
        return {each.urn: allowed(each) for each in made(deployment, "iam:RolePolicy")}

    deployment = engine.start("orders", CONFIG, preview=False)
    orders(engine.construct)

    assert {each.urn for each in made(deployment)} == {each.urn for each in made(in_python)}
    assert functions(deployment) == functions(in_python)
    assert policies(deployment) == policies(in_python)


def test_a_first_preview_shows_the_same_resources(engine, in_python):
    deployment = engine.start("orders", CONFIG, preview=True)
    orders(engine.construct)
    assert {each.urn for each in made(deployment)} == {each.urn for each in made(in_python)}


def test_a_components_queue_and_bus_serve_as_targets_triggers_and_grants(engine):
    deployment = engine.start("orders", CONFIG, preview=False)
    queue = engine.construct("BufferedWorker", "audit", worker=AUDIT)["queue"]
    route = {"pattern": {"source": ["shop"]}, "to": [{"queue": queue}]}
    bus = engine.construct("EventRouter", "router", routes={"all": route})["bus"]
    engine.construct(
        "BufferedWorker",
        "copy",
        worker={**AUDIT, "grants": [{"read": queue}]},
        to=[{"queue": queue}],
        triggers=[{"pattern": {"source": ["shop"]}, "bus": bus}],
    )

    arn = one(deployment, "sqs:Queue", "audit--worker--queue").outputs["arn"]
    [target] = wiring(one(deployment, "lambda:Function", "copy--worker"))["to"]
    assert target["arn"] == arn
    assert arn in allowed(one(deployment, "iam:RolePolicy", "copy--worker"))["sqs:ReceiveMessage"]
    buses = [rule.inputs["eventBusName"] for rule in made(deployment, "cloudwatch:EventRule")]
    assert buses == 2 * [one(deployment, "cloudwatch:EventBus", "router--bus").outputs["name"]]


def test_a_resource_that_the_preview_cannot_name_is_refused(engine):
    engine.start("orders", CONFIG, preview=True)
    with pytest.raises(grpc.RpcError, match="w: queue is an Output that is not known"):
        engine.construct("BufferedWorker", "w", worker=AUDIT, to=[{"queue": AN_OUTPUT}])


def test_a_mistake_is_reported_with_no_long_traceback(engine):
    engine.start("orders", CONFIG, preview=True)
    with pytest.raises(grpc.RpcError) as caught:
        engine.construct("BufferedWorker", "w", worker=AUDIT, retries=-1)
    assert "w: retries is -1: it should be greater than or equal to 0" in caught.value.details()
    assert caught.value.details().count('File "') == 1, "Pulumi always shows the last frame"


@pytest.mark.parametrize(("given", "wired"), [("1m", 60), (["5s", 90, "2h"], [5, 90, 7200])])
def test_backoff_is_a_duration_or_a_list_of_them(engine, given, wired):
    deployment = engine.start("orders", CONFIG, preview=False)
    engine.construct("BufferedWorker", "w", worker=AUDIT, backoff=given)
    assert wiring(one(deployment, "lambda:Function", "w--worker"))["backoff"] == wired
