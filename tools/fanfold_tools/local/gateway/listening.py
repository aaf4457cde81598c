"""Serves an ASGI application on a socket that is already listening."""

import asyncio
from typing import Any

import hypercorn.asyncio
from hypercorn.config import Config


async def listen(application: Any, listener: int) -> None:
    config = Config()
    config.bind = [f"fd://{listener}"]
    config.backlog = 1024
    config.keep_alive_timeout = 24 * 3600
    config.keep_alive_max_requests = 2**31
    config.include_date_header = False
    config.loglevel = "ERROR"
    # With a trigger of its own, Hypercorn leaves our signal handlers alone.
    never = asyncio.Event().wait
    await hypercorn.asyncio.serve(application, config, shutdown_trigger=never, mode="asgi")


def headers_of(scope: Any) -> dict[str, str]:
    """A request's headers, in lower case. Those of one name are joined, as AWS joins them."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        joiner = "; " if name == "cookie" else ","
        headers[name] = f"{headers[name]}{joiner}{value}" if name in headers else value
    return headers
