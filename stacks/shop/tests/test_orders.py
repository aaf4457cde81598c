from pathlib import Path

from fanfold_tools import memory_stack

PROJECT = Path(__file__).parents[1]


def order(id: str, product: str, quantity: int) -> dict[str, object]:
    return {"id": id, "lines": [{"product": product, "quantity": quantity}]}


def test_orders_are_priced_and_added_up() -> None:
    with memory_stack(PROJECT) as stack:
        stack.send("orders", {"orders": [order("1", "tea", 2), order("2", "mug", 1)]})
        stack.wait()

        [takings] = stack.handled("takings.handler")
        assert [sale["cents"] for sale in takings["data"]["members"]] == [900, 1200]


def test_an_order_that_makes_no_sense_is_dead_lettered() -> None:
    with memory_stack(PROJECT) as stack:
        stack.send("orders", {"orders": [order("1", "tea", 2), order("2", "mug", -1)]})
        stack.wait()

        [letter] = stack.dead_letters("orders")
        assert letter.payload["id"] == "2"
        assert "quantity" in letter.error
