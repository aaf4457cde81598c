"""The types that the shop's services share."""

from pydantic import BaseModel, PositiveInt


class Line(BaseModel):
    product: str
    quantity: PositiveInt


class Order(BaseModel):
    id: str
    lines: list[Line]


class Sale(BaseModel):
    order_id: str
    cents: int
