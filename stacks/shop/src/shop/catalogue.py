"""What the shop sells, and for how much."""

from shop_models import Line

CENTS = {"tea": 450, "mug": 1200, "kettle": 3900}


def cents_for(line: Line) -> int:
    return CENTS[line.product] * line.quantity
