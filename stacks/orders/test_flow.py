"""Run with `pytest stacks/orders`."""

from collections.abc import Callable
from pathlib import Path

import pytest

from fanfold_tools import MemoryStack

PROJECT = Path(__file__).parent
Deploy = Callable[..., MemoryStack]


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
