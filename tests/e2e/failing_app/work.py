import asyncio
import time


def _inner(event):
    return event["absent"]


def plain(event):
    return _inner(event)


async def awaited(event):
    await asyncio.sleep(0)
    return _inner(event)


def generator(event):
    yield 1
    yield _inner(event)


def hangs(event):
    time.sleep(100)
