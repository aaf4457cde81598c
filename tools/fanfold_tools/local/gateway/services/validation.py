"""What SNS and EventBridge refuse, and MiniStack would accept."""

from fanfold_tools.local.gateway.formats import Json, Refused
from fanfold_tools.testing.aws_rules import attribute_fault, event_fault


def check_attributes(form: dict[str, list[str]]) -> None:
    """Check a Publish or PublishBatch. One bad attribute fails the whole request."""
    for key, (name, *_) in form.items():
        if "MessageAttributes." in key and key.endswith(".Name"):
            data_type, text, binary = (
                form.get(f"{key.removesuffix('Name')}Value.{part}", [""])[0]
                for part in ("DataType", "StringValue", "BinaryValue")
            )
            if fault := attribute_fault(name, data_type, text or binary):
                raise Refused("ParameterValueInvalid", fault)


def check_events(entries: list[Json]) -> None:
    for entry in entries:
        if fault := event_fault(entry):
            raise Refused("ValidationException", fault)
