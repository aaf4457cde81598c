from typing import Any

from shop_models import Order, Sale

import fanfold
from shop.catalogue import cents_for

SAMPLES = [
    {"id": "A-1", "lines": [{"product": "tea", "quantity": 2}, {"product": "mug", "quantity": 1}]},
    {"id": "A-2", "lines": [{"product": "kettle", "quantity": 1}]},
]


def todays(event: dict[str, Any]) -> Any:
    """The orders that were sent, or else samples. A real shop would ask its storefront."""
    return event.get("orders", SAMPLES)


def price(order: Order) -> Sale:
    """fanfold validates the payload into an Order, and dead-letters one that does not fit."""
    return Sale(order_id=order.id, cents=sum(map(cents_for, order.lines)))


def add_up(event: dict[str, Any]) -> None:
    sales = [Sale.model_validate(member) for member in fanfold.members(event)]
    print(f"{len(sales)} orders came to {sum(sale.cents for sale in sales) / 100:.2f}")
