"""Handlers that a test imports, so that it can patch them."""

import os

import boto3

import fanfold


def bank(amount, key=None):
    raise ConnectionError("A test must stand in for the bank.")


def charge(amount, context):
    bank(amount)


def charge_once(amount, context):
    bank(amount, key=fanfold.current().id)


def inspect(order, context):
    breakpoint()
    return order


def file_receipt(order, context):
    ledger = boto3.resource("dynamodb").Table(os.environ["LEDGER"])
    try:
        ledger.put_item(Item=order, ConditionExpression="attribute_not_exists(id)")
    except ledger.meta.client.exceptions.ConditionalCheckFailedException:
        return
    boto3.client("s3").put_object(Bucket=os.environ["RECEIPTS"], Key=order["id"], Body="paid")


def call_out(event, context):
    boto3.client("s3").create_bucket(Bucket="made")
