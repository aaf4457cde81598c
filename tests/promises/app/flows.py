import asyncio
import dataclasses
import os
import time

import fanfold

from .notes import note


def same(event, context):
    return event


def listed(event, context):
    return list(fanfold.members(event))


def lengths(event, context):
    return [len(member) for member in fanfold.members(event)]


def people(event, context):
    return event["people"]


def with_attributes(event, context):
    return [event, fanfold.current().attributes]


def send_order(event, context):
    note("fork ids", fanfold.current().id)
    fanfold.send(os.environ["REF"], {"order": 7})


def send_then_fail_once(event, context):
    fanfold.send(os.environ["REF"], [time.time_ns()], id=event["id"])
    if note(event["id"]) == 1:
        raise ConnectionError("the first attempt fails")


def send_each(event, context):
    for payload in event:
        fanfold.send(os.environ["REF"], payload)


def look_up(event, context):
    return {101: 5, 102: 7}.get(event)


def only_look(event, context):
    if not event:
        return
    note("looked", event)


async def count_up(event, context):
    for number in range(event):
        await asyncio.sleep(0)
        yield number


async def double(event, context):
    await asyncio.sleep(0)
    return event * 2


async def is_third(event, stored):
    await asyncio.sleep(0)
    return len(stored) == 2


def drop_midway(event, context):
    yield from range(event)
    raise fanfold.Drop


def clashing_keys(event, context):
    return {1: "a", "1": "b"}


def nest(event, context):
    nested = []
    for _ in range(event - 1):
        nested = [nested]
    return nested


class RefusedByBank(Exception):
    pass


def charge(event, context):
    note("charges")
    raise RefusedByBank("try later")


def misroute(event, context):
    note("misroutes")
    fanfold.current().route.append("no-such-step")


@dataclasses.dataclass
class Order:
    customer: str


def make_order(event, context):
    return Order(event)


def whoami(event, context):
    return {"chain": fanfold.current().chain, "id": fanfold.current().id}
