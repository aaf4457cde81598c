"""A checkout. A handler may run twice, so a reservation's key is the id of its order."""

import os
from typing import Any

import boto3

import fanfold

Order = dict[str, Any]


class CardDeclined(Exception):
    """The bank would only say the same again, so the program lists this under `never_retry`."""


def reserve(order: Order) -> None:
    row = {"order": {"S": order["id"]}, "items": {"L": [{"S": item} for item in order["items"]]}}
    boto3.client("dynamodb").put_item(TableName=os.environ["RESERVATIONS"], Item=row)


def charge(order: Order) -> None:
    """A stand-in for a payment service, in which the card's name says how the payment ends."""
    print(f"Charging {order['id']}")
    if order["card"] == "declined":
        raise CardDeclined(f"the bank declined the card for {order['id']}")
    if order["card"] == "unreachable":
        raise ConnectionError("the bank does not answer")


def release(failure: dict[str, Any]) -> None:
    """The pipeline's `on_error`."""
    if failure["error"] != "CardDeclined":
        return  # The order becomes a dead letter, and keeps its stock until it is redriven.
    key = {"order": {"S": failure["input"]["id"]}}
    boto3.client("dynamodb").delete_item(TableName=os.environ["RESERVATIONS"], Key=key)
    # A redrive would resume at `charge` with no stock reserved, so the order ends here.
    raise fanfold.Drop


def survey(order: Order) -> None:
    print(f"Asking {order['customer']} about {order['id']}")
