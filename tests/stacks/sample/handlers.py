"""Handlers for the tests that run on both stacks."""

import os

import fanfold


def echo(event, context):
    return event


def double(number, context):
    return number * 2


def reciprocal(number, context):
    return 1 / number


def total(event, context):
    return sum(fanfold.members(event))


def count_down(state, context):
    return {"left": state["left"] - 1}


def is_third(event, stored):
    return len(stored) == 2


def surroundings(event, context):
    return [os.environ["COLOUR"], os.path.exists("handlers.py")]


def forward(event, context):
    fanfold.send(os.environ["REF"], event)


def send_token(event):
    fanfold.send(os.environ["REF"], fanfold.current().token)
