"""The keys under `fanfold:` in a stack's config."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pulumi_fanfold.config.settings import SettingsInConfig
from pulumi_fanfold.config.validation import Model, Whole


class Subscription(Model):
    protocol: Literal["email", "email-json", "https", "http", "sms", "sqs", "lambda"]
    endpoint: str


class Alarms(Model):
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


class Advanced(Model):
    build_for: Literal["lambda", "host", "none"] = "lambda"
    bytecode: bool | str = True  # or the exact Python that must compile it, such as "3.13.5"
    backoff: float = Field(2, ge=0, le=300)
    loop_hand_over_events: Whole = Field(10_000, ge=1, le=20_000)


class StackConfig(Model):
    defaults: SettingsInConfig = {}
    overrides: dict[str, SettingsInConfig] = {}
    alarms: Alarms = Field(default_factory=Alarms)
    dashboard: bool = False
    advanced: Advanced = Field(default_factory=lambda: Advanced.model_validate({}))
