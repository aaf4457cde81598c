"""What SNS and EventBridge refuse, and MiniStack would accept."""

import json
import re

from fanfold_tools.local.gateway.formats import Json, Refused

_ATTRIBUTE_NAME = re.compile(r"(?!(?i:aws|amazon)\.)(?=.{1,256}$)[\w-]+(\.[\w-]+)*", re.ASCII)
# SNS refuses surrogates, and so whatever UTF-16 needs a pair of them for, such as an emoji.
_SURROGATE = re.compile("[\ud800-\udfff\U00010000-\U0010ffff]")
_BUS = re.compile(r"(arn:aws[\w-]*:events:[\w-]+:\d{12}:event-bus/)?[\w.-]+", re.ASCII)
_LONGEST = {"Source": 256, "DetailType": 128, "EventBusName": 1600, "Resources": 2048}


def check_attributes(form: dict[str, list[str]]) -> None:
    """Check a Publish or PublishBatch. One bad attribute fails the whole request."""
    for key, (name, *_) in form.items():
        if "MessageAttributes." in key and key.endswith(".Name"):
            data_type, text, binary = (
                form.get(f"{key.removesuffix('Name')}Value.{part}", [""])[0]
                for part in ("DataType", "StringValue", "BinaryValue")
            )
            if fault := _attribute_fault(name, data_type, text or binary):
                raise Refused("ParameterValueInvalid", f"The message attribute {name!r} {fault}.")


def _attribute_fault(name: str, data_type: str, value: str) -> str | None:
    if not _ATTRIBUTE_NAME.fullmatch(name):
        return "has a name that is not allowed"
    if not value:
        return "must not be empty"
    if _SURROGATE.search(value):
        return "holds a surrogate, such as an emoji"
    if data_type == "String.Array" and not _is_flat_list(value):
        return "must be a list of strings, numbers, booleans and nulls"
    return None


def _is_flat_list(text: str) -> bool:
    try:
        items = json.loads(text)
    except ValueError:
        return False
    return isinstance(items, list) and not any(isinstance(each, dict | list) for each in items)


def check_events(entries: list[Json]) -> None:
    for entry in entries:
        for field, limit in _LONGEST.items():
            given = entry.get(field, [])
            if any(len(text) > limit for text in ([given] if isinstance(given, str) else given)):
                raise Refused(
                    "ValidationException", f"{field} can have {limit} characters at most."
                )
        if not _BUS.fullmatch(bus := entry.get("EventBusName", "default")):
            raise Refused("ValidationException", f"EventBusName {bus!r} must match {_BUS.pattern}.")
