"""What pulumi-aws does for a resource, beyond the provider's code: names, assets and its keys."""

import hashlib
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc

from aws_adapter import catalogue
from aws_adapter.bridge import Bridge
from aws_adapter.shapes import Json
from fanfold_tools.mock_engine.assets import content

DEFAULTS = "__defaults"
"""Lists the inputs that were filled in, as in a state that pulumi-aws wrote."""
# This describes a state in the bridge's own shape, and the bridge can do without it.
_RAW_STATE = "__pulumi_raw_state_delta"


def struct(values: Json) -> Struct:
    return ParseDict(values, Struct())


class Resource:
    """The resource that one request is about."""

    def __init__(self, bridge: Bridge, request: Any) -> None:
        self._folder = bridge.folder
        self._token, self._name = request.type, request.name
        token, self.shape = bridge.find(request.type)
        self._name_key = catalogue.AUTO_NAMED.get(catalogue.RESOURCES[request.type], "name")
        self._assets: dict[str, Json] = {}
        self.request = type(request)()
        """The same request, for the bridge."""
        self.request.CopyFrom(request)
        self.request.type = token
        self.request.urn = request.urn.replace(f"{request.type}::", f"{token}::", 1)
        for field, value in request.ListFields():
            if isinstance(value, Struct):
                getattr(self.request, field.name).CopyFrom(self.to_bridge(MessageToDict(value)))
            elif field.name == "ignoreChanges":
                self.request.ignoreChanges[:] = map(self.shape.bridge_path, value)

    def to_bridge(self, values: Json) -> Struct:
        plain = {key: self._as_file(value) for key, value in values.items() if key != DEFAULTS}
        return struct(self.shape.to_bridge(plain))

    def to_sdk(self, answer: Struct) -> Json:
        values = self.shape.to_sdk(MessageToDict(answer))
        values.pop(_RAW_STATE, None)
        return {
            key: self._assets.get(value, value) if isinstance(value, str) else value
            for key, value in values.items()
        }

    def _as_file(self, value: Any) -> Any:
        """A file is named after its content, so the provider sees a change when there is one."""
        kinds = rpc._special_asset_sig, rpc._special_archive_sig
        if not (isinstance(value, dict) and value.get(rpc._special_sig_key) in kinds):
            return value
        name = f"asset-{value['hash']}"
        self._assets[name] = value
        return name

    def write_files(self, inputs: Struct) -> None:
        for value in MessageToDict(inputs).values():
            if (name := self._as_file(value)) is not value:
                partial = self._folder / f"{name}.{id(self)}"
                partial.write_bytes(content(self._name, rpc.deserialize_property(struct(value))))
                partial.replace(self._folder / name)

    def checked(self, news: Json, olds: Json, seed: bytes) -> Json:
        """The inputs, with a name if the user gave none."""
        news = {key: value for key, value in news.items() if key != DEFAULTS}
        self.shape.check(news, self._token)
        key = self._name_key
        if key not in self.shape.fields or news.keys() & {key, f"{key}Prefix"}:
            return news
        name = olds[key] if key in olds.get(DEFAULTS, []) else self._new_name(news, seed)
        return news | {key: name, DEFAULTS: [key]}

    def _new_name(self, inputs: Json, seed: bytes) -> str:
        if self._name_key == "key":
            return str(self._name)
        name = f"{self._name}-{hashlib.sha256(seed).hexdigest()[:7]}"
        if inputs.get("fifoQueue") is True or inputs.get("fifoTopic") is True:
            return f"{name}.fifo"
        return name.lower() if self._name_key == "bucket" else name

    def is_named_by_user(self, inputs: Json) -> bool:
        return self._name_key in inputs and self._name_key not in inputs.get(DEFAULTS, [])
