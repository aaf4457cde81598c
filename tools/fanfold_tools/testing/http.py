"""A request to a component's URL, and its answer."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from fanfold_tools.mock_engine import ACCOUNT

ROOT = f"arn:aws:iam::{ACCOUNT}:root"


class Request(NamedTuple):
    method: str
    path: str  # with its query, if it has one
    headers: Mapping[str, str]  # names are in lower case
    body: bytes
    caller: str | None  # the ARN that signs it


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names are in lower case
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)
