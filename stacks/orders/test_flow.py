"""Run with `pytest stacks/orders`."""

from collections.abc import Callable
from pathlib import Path

import pytest

from fanfold_tools import MemoryStack

PROJECT = Path(__file__).parent
Deploy = Callable[..., MemoryStack]
PAID = {"id": "A-5", "customer": "c-17", "items": ["tea"], "card": "good"}
DECLINED = {"id": "A-6", "customer": "c-52", "items": ["mug"], "card": "declined"}


def reserved(stack: MemoryStack) -> list[str]:
    rows = stack.client("dynamodb").scan(TableName=stack.outputs["reservations"])["Items"]
    return sorted(row["order"]["S"] for row in rows)


def test_each_day_european_orders_ship_and_large_ones_are_audited(fanfold_stack: Deploy) -> None:
    stack = fanfold_stack(PROJECT)

    stack.advance("1d")

    assert [order["id"] for order in stack.handled("shipping.worker")] == ["A-1", "A-3"]
    assert stack.handled("audit.worker") == [
        {"order": "A-2", "total": 2500},
        {"order": "A-3", "total": 1200},
    ]
    assert stack.dead_letters() == []


def test_an_order_without_an_id_is_kept_for_someone_to_look_at(fanfold_stack: Deploy) -> None:
    stack = fanfold_stack(PROJECT)

    stack.send("shipping", {"customer": "c-17"})
    stack.wait()

    [letter] = stack.dead_letters()
    assert letter.error == "KeyError: 'id'"
    assert "in ship" in letter.traceback


@pytest.mark.faults(seeds=10)
def test_no_order_is_lost_to_duplicates_or_crashes(fanfold_stack: Deploy) -> None:
    stack = fanfold_stack(PROJECT)

    stack.fire_schedules()
    stack.wait()

    # A handler may run twice for one order, so these are sets.
    assert {order["id"] for order in stack.handled("shipping.worker")} == {"A-1", "A-3"}
    assert {entry["order"] for entry in stack.handled("audit.worker")} == {"A-2", "A-3"}


def test_a_customer_who_has_paid_gets_a_survey_three_days_later(fanfold_stack: Deploy) -> None:
    stack = fanfold_stack(PROJECT)

    stack.send("checkout", PAID)
    stack.advance("71h")
    assert reserved(stack) == ["A-5"]
    assert stack.handled("mail.worker") == []

    stack.advance("61m")
    assert stack.handled("mail.worker") == [PAID]


def test_a_declined_card_is_not_retried_and_its_stock_is_released(
    fanfold_stack: Deploy, capsys: pytest.CaptureFixture[str]
) -> None:
    stack = fanfold_stack(PROJECT)

    stack.send("checkout", DECLINED)
    stack.advance("4d")

    assert stack.handled("checkout.reserve") == [DECLINED]
    assert capsys.readouterr().out.count("Charging A-6") == 1
    assert reserved(stack) == []
    assert stack.handled("mail.worker") == []
    assert stack.dead_letters() == []


def test_any_other_failure_is_retried_and_keeps_its_stock_for_a_redrive(
    fanfold_stack: Deploy, capsys: pytest.CaptureFixture[str]
) -> None:
    stack = fanfold_stack(PROJECT)

    stack.send("checkout", {**PAID, "card": "unreachable"})
    stack.wait()

    assert capsys.readouterr().out.count("Charging A-5") == 3
    [letter] = stack.dead_letters()
    assert letter.where == "checkout.charge"
    assert reserved(stack) == ["A-5"]
