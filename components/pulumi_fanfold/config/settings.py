"""Every setting, the stack config that can hold them, and which source wins."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypedDict, TypeVar

import pulumi
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    model_validator,
)

from fanfold.contract.durations import Duration, to_seconds
from fanfold.contract.limits import DAY, LAMBDA_MAX_TIMEOUT, SQS_RETENTION
from fanfold.contract.suggest import suggest

_RETENTION_DAYS = (1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192,
                   2557, 2922, 3288, 3653)  # fmt: skip
_TAG = r"[\w .:/=+@-]"


class SettingKeywords(TypedDict, total=False):
    """The settings as keywords, for type checkers and editors. `Settings` validates them."""

    concurrency: int | None
    retries: int
    timeout: Duration
    max_age: Duration
    memory: int
    batch_size: int
    batch_window: Duration
    log_retention: Duration
    triggers_enabled: bool
    runtime: str
    architecture: str
    layers: pulumi.Input[Sequence[pulumi.Input[str]]]
    vpc: Mapping[str, Any] | None
    ephemeral_storage: int
    tags: Mapping[str, pulumi.Input[str]]
    permissions_boundary: pulumi.Input[str]


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _not_zero(concurrency: int) -> int:
    if concurrency < 1:
        raise ValueError(
            "with less than 1, Lambda would dead-letter every message. "
            "To stop new work, set triggers_enabled: false"
        )
    return concurrency


def _offered_retention(seconds: int) -> int:
    if seconds / DAY not in _RETENTION_DAYS:
        raise ValueError(f"CloudWatch offers {', '.join(f'{days}d' for days in _RETENTION_DAYS)}")
    return seconds


def _legal_tags(tags: dict[str, Any]) -> dict[str, Any]:
    for key, value in tags.items():
        text = value if isinstance(value, str) else ""
        if not (re.fullmatch(f"{_TAG}{{1,128}}", key) and re.fullmatch(f"{_TAG}{{,256}}", text)):
            raise ValueError(
                f"AWS refuses the tag {key!r}. A key has up to 128 letters, digits, spaces or "
                "_.:/=+-@, and a value up to 256"
            )
        if key.lower().startswith(("aws:", "fanfold:")):
            raise ValueError(f"the tag {key!r} starts with a reserved prefix")
    return tags


def _count(least: int, most: int) -> AfterValidator:
    def check(given: Any) -> Any:
        if isinstance(given, list) and not least <= len(given) <= most:
            raise ValueError(f"Lambda takes {least} to {most} of these")
        return given

    return AfterValidator(check)


def _policy_arn(given: Any) -> Any:
    if isinstance(given, str) and not re.fullmatch(r"arn:[a-z-]+:iam::\w+:policy/.+", given):
        raise ValueError("it should be the ARN of an IAM policy")
    return given


_Whole = Annotated[int, BeforeValidator(_whole)]
_Seconds = Annotated[int, BeforeValidator(to_seconds)]
_Later = InstanceOf[pulumi.Output]  # type: ignore[type-arg]
_Text = Annotated[str | _Later, Field(union_mode="left_to_right")]
# An Output can be iterated for ever, so it must be tried first.
_Texts = Annotated[_Later | list[_Text], Field(union_mode="left_to_right")]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"{key!r} is unknown. {suggest(str(key), cls.model_fields)}")
        return given


class Vpc(_Model):
    subnet_ids: Annotated[_Texts, _count(1, 16)]
    security_group_ids: Annotated[_Texts, _count(1, 5)]


class Settings(_Model):
    """The values here are the built-in ones, unless a component gives its own."""

    concurrency: Annotated[_Whole, AfterValidator(_not_zero)] | None = None
    retries: _Whole = Field(2, ge=0, le=990)
    timeout: _Seconds = Field(30, ge=1, le=LAMBDA_MAX_TIMEOUT)
    max_age: Annotated[_Seconds, Field(ge=1, le=SQS_RETENTION)] | None = None
    memory: _Whole = Field(256, ge=128, le=10_240)
    batch_size: _Whole = Field(10, ge=1, le=10_000)
    batch_window: Annotated[_Seconds, Field(ge=0, le=300)] | None = None
    log_retention: Annotated[_Seconds, AfterValidator(_offered_retention)] = 30 * DAY
    triggers_enabled: bool = True
    runtime: str = Field("python3.13", pattern=r"^python3\.(1[1-9]|[2-9]\d)$")
    architecture: Literal["arm64", "x86_64"] = "arm64"
    layers: Annotated[_Texts, _count(0, 5)] = []
    vpc: Vpc | None = None
    ephemeral_storage: _Whole = Field(512, ge=512, le=10_240)
    tags: Annotated[dict[str, _Text], AfterValidator(_legal_tags)] = {}
    permissions_boundary: Annotated[_Text, AfterValidator(_policy_arn)] | None = None

    def under(self, *stronger: "Settings", skip: Collection[str] = ()) -> "Settings":
        """These settings with others laid over them. Tags add up; the rest replace."""
        merged = self
        for layer in stronger:
            given = {key: getattr(layer, key) for key in layer.model_fields_set if key not in skip}
            merged = merged.model_copy(update={**given, "tags": merged.tags | layer.tags})
        return merged


class Subscription(_Model):
    protocol: Literal["email", "email-json", "https", "http", "sms", "sqs", "lambda"]
    endpoint: str


class Alarms(_Model):
    emails: list[Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+$")]] = []
    subscriptions: list[Subscription] = []
    topic: Annotated[str, Field(pattern=r"^arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+$")] | None = (
        None
    )

    @model_validator(mode="after")
    def _one_topic(self) -> Self:
        if self.topic and (self.emails or self.subscriptions):
            raise ValueError("give a topic or subscriptions, not both: a topic's owner subscribes")
        return self


class Advanced(_Model):
    build_for: Literal["lambda", "host"] = "lambda"
    backoff: float = Field(2, ge=0, le=300)
    loop_hand_over_events: _Whole = Field(10_000, ge=1, le=20_000)


class StackConfig(_Model):
    defaults: Settings = Field(default_factory=lambda: Settings.model_validate({}))
    overrides: dict[str, Settings] = {}
    alarms: Alarms = Field(default_factory=Alarms)
    dashboard: bool = False
    advanced: Advanced = Field(default_factory=lambda: Advanced.model_validate({}))


_M = TypeVar("_M", bound=BaseModel)


def validated(model: type[_M], given: Mapping[str, Any], where: str) -> _M:
    try:
        return model.model_validate(given)
    except ValidationError as invalid:
        raise ValueError("\n".join(_explain(where, error) for error in invalid.errors())) from None


def _explain(where: str, error: Mapping[str, Any]) -> str:
    path = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    value = "" if isinstance(error["input"], Mapping) else f" is {error['input']!r}"
    return f"{where}{path}{value}: {reason}" if path else f"{where}{reason}"
