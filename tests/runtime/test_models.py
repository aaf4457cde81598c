"""The pydantic model that one step returns is the model that the next step gets."""

import dataclasses
from typing import Annotated, Any

import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, Json, SecretStr
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from fanfold.contract.codec import as_payload
from fanfold.contract.errors import Refused
from fanfold.execution.signatures import payload_reader


def model(config=None, **fields):
    return pydantic.create_model("Model", __config__=ConfigDict(**config or {}), **fields)


def number(**options):
    return int, Field(0, **options)


def next_step_gets(kind, returned):
    def step(payload: kind): ...

    return payload_reader(step)(as_payload(returned))


class Order(BaseModel):
    discount_pct: int = Field(0, alias="discountPct")


@dataclasses.dataclass
class Box:
    order: Order


@pydantic.dataclasses.dataclass
class Line:
    unit_price: int = Field(0, validation_alias="unitPrice")


class Size(TypedDict, total=False):
    width_cm: int


class Totalled(BaseModel):
    unit_price: int = Field(0, alias="unitPrice")

    @pydantic.computed_field
    def total_price(self) -> int:
        return 2 * self.unit_price


class StrictlyTotalled(Totalled):
    model_config = ConfigDict(extra="forbid")


class Revealed(BaseModel):
    key: SecretStr

    @pydantic.field_serializer("key")
    def reveal(self, key):
        return key.get_secret_value()


ORDER, CAMEL = {"discountPct": 30}, {"alias_generator": to_camel}
UPPER_IN = {"alias_generator": pydantic.AliasGenerator(str.lower, str.upper, to_camel)}
# Each model, with input that it must write again as it came.
UNCHANGED = {
    "alias": (Order, ORDER),
    "validation alias": (model(n=number(validation_alias="in")), {"in": 30}),
    "serialization alias": (model(n=number(serialization_alias="out")), {"n": 30}),
    "both": (model(n=number(validation_alias="in", serialization_alias="out")), {"in": 30}),
    "written by another alias": (
        model({"serialize_by_alias": True}, n=number(serialization_alias="out")),
        {"n": 30},
    ),
    "choices": (model(n=number(validation_alias=AliasChoices("a", "b"))), {"a": 30}),
    "choices with its name": (model(n=number(validation_alias=AliasChoices("a", "n"))), {"n": 30}),
    "paths": (
        model(
            first=number(validation_alias=AliasPath("all", "of", 0)),
            third=number(validation_alias=AliasPath("all", "of", 2)),
        ),
        {"all": {"of": [30, None, 40]}},
    ),
    "generator": (model(CAMEL, unit_price=number()), {"unitPrice": 30}),
    "generator for each way": (model(UPPER_IN, unit_price=number()), {"UNIT_PRICE": 30}),
    "generator over a TypedDict": (model(CAMEL, size=(Size, ...)), {"size": {"widthCm": 30}}),
    "read by name too": (
        model(CAMEL | {"populate_by_name": True}, unit_price=number()),
        {"unit_price": 30},
    ),
    "swapped": (
        model({"populate_by_name": True}, a=number(alias="b"), b=number(alias="a")),
        {"b": 30, "a": 40},
    ),
    "nested": (
        model(one=(Order | None, None), many=(list[Order], ...), named=(dict[int, Order], ...)),
        {"one": ORDER, "many": [ORDER], "named": {"7": ORDER}},
    ),
    "dataclasses": (
        model(box=(Box, ...), lines=(tuple[Line, ...], ...)),
        {"box": {"order": ORDER}, "lines": [{"unitPrice": 30}]},
    ),
    "root": (pydantic.RootModel[list[Line]], [{"unitPrice": 30}]),
    "extras": (model({"extra": "allow"}, n=number(alias="m")), {"m": 30, "other": [1]}),
    "Json": (
        model(text=(Json[Any], ...), texts=(list[Json[dict]], ...)),
        {"text": '"30"', "texts": ['{"a":1}']},
    ),
    "computed": (Totalled, {"unitPrice": 30, "total_price": 60}),
    "computed, with extras forbidden": (StrictlyTotalled, {"unitPrice": 30}),
    "excluded, and at its default": (model(n=number(exclude=True), m=number()), {"m": 30}),
    "secret with a serializer": (Revealed, {"key": "hunter2"}),
    "empty secret": (model(key=(SecretStr, ...)), {"key": ""}),
}


@pytest.mark.parametrize("case", UNCHANGED)
def test_a_model_is_written_as_it_is_read(case):
    kind, payload = UNCHANGED[case]
    returned = next_step_gets(kind, payload)

    assert as_payload(returned) == payload
    assert next_step_gets(kind, returned) == returned
    assert next_step_gets(list[kind], [returned]) == [returned]


def test_a_model_inside_any_other_result_is_written_so_too():
    order = Order(discountPct=30)
    result = {"list": [order], "box": Box(order), "line": Line(unitPrice=30)}
    written = {"list": [ORDER], "box": {"order": ORDER}, "line": {"unitPrice": 30}}

    assert as_payload(result) == written
    assert as_payload(model(anything=(Any, ...))(anything=result)) == {"anything": written}


def test_a_serializer_of_the_users_decides_the_form():
    joined = Annotated[list[Order], pydantic.PlainSerializer(lambda orders: {"n": len(orders)})]
    assert as_payload(model(orders=(joined, ...))(orders=[ORDER, ORDER])) == {"orders": {"n": 2}}


def shared_alias():
    changed = model(a=number(alias="n"), b=number(validation_alias="n"))(n=1)
    changed.b = 2
    return changed


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (model(key=(SecretStr, ...))(key="hunter2"), "SecretStr, which would arrive as asterisks"),
        (model(keys=(list[pydantic.SecretBytes], ...))(keys=[b"hunter2"]), "SecretBytes"),
        (model(n=number(exclude=True))(n=30), "Model.n is excluded"),
        (model(n=(list, Field(default_factory=list, exclude=True)))(n=[1]), "Model.n is excluded"),
        (model(n=(float | None, None))(n=float("nan")), "Out of range float"),
        (model(n=number(validation_alias=AliasPath("a", -1)))(a=[30]), "cannot be written"),
        (shared_alias(), "two different values"),
    ],
)
def test_a_value_that_would_be_lost_is_refused_and_not_quoted(returned, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        as_payload({"inside": [returned]})
    assert "hunter2" not in str(refusal.value)


def test_a_required_field_that_is_excluded_is_left_out_and_missed_by_the_next_model():
    kind = model(name=(str, ...), password=(SecretStr, Field(exclude=True)))
    returned = kind(name="Ada", password="hunter2")

    assert as_payload(returned) == {"name": "Ada"}
    with pytest.raises(ValueError, match="password"):
        next_step_gets(kind, returned)
