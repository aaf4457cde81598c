"""`ff.Handler`: a path to the user's function, with what it needs."""

import re
from collections.abc import Mapping, Sequence
from typing import Unpack

import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.wiring import VARIABLE
from pulumi_fanfold.bundling import locate
from pulumi_fanfold.config.settings import SettingKeywords, read_settings
from pulumi_fanfold.wiring.grants import Grant

_RESERVED = re.compile(
    f"{VARIABLE}|LAMBDA_(TASK_ROOT|RUNTIME_DIR)|AWS_((DEFAULT_)?REGION|EXECUTION_ENV|SESSION_TOKEN"
    "|(SECRET_)?ACCESS_KEY(_ID)?|LAMBDA_(FUNCTION_.*|LOG_(GROUP|STREAM)_NAME|RUNTIME_API))"
)


class Handler:
    """`Handler("app/feeds.fetch")` bundles the folder `app`, and calls `fetch` in `feeds.py`.

    A plain path will do wherever a handler needs nothing more.

    Example:
        ff.Handler("app/site.publish", env={"SITE": site.bucket}, grants=[ff.write(site)],
                   memory="1GB", timeout="2m")

    :param env: Environment variables. By default there are none.
    :param grants: What else the function may do: `ff.read(x)`, `ff.write(x)` or `ff.allow(…)`.
        By default it may only log, use its component's storage and send to `to`.
    :param role: A role, or its ARN, which is given a policy. By default each function gets a
        role of its own.
    :param settings: These win over the component's. docs/settings.md lists them.
    """

    list_reader = ""
    """Such as "ff.Rows", for a ready-made handler that can only be a `load`."""

    def __init__(
        self,
        path: str,
        *,
        env: Mapping[str, Input[str]] | None = None,
        grants: Sequence[Grant] = (),
        role: "aws.iam.Role | Input[str] | None" = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        if not isinstance(path, str):
            raise TypeError(
                f'A handler is a path such as "app/feeds.fetch", not a {type(path).__name__}.'
            )
        self.path = path
        self.source = locate(path)
        self.env = dict(env or {})
        self.grants = [grants] if isinstance(grants, Grant) else list(grants)
        self.role = role
        self.settings = read_settings(settings, f"{self.list_reader or path}: ")
        for name, value in self.env.items():
            if not isinstance(value, str | Output):
                raise TypeError(f"{path}: env[{name!r}] is a {type(value).__name__}; give text.")
            if _RESERVED.fullmatch(name) or not re.fullmatch("[a-zA-Z][a-zA-Z0-9_]+", name):
                # A line of a .env file may have been taken for a name.
                shown = re.sub("=.*", "=…", name, flags=re.DOTALL)
                raise ValueError(
                    f"{path}: env has {shown!r}. A name is two or more letters, digits or "
                    "underscores, starts with a letter, and is not one that Lambda sets."
                )
        if not all(isinstance(grant, Grant) for grant in self.grants):
            raise TypeError(f"{path}: each grant must be ff.read(x), ff.write(x) or ff.allow(…).")


HandlerLike = Handler | str


def as_handler(given: HandlerLike | None) -> Handler | None:
    return given if given is None or isinstance(given, Handler) else Handler(given)
