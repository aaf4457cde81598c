"""Reads the keys under `fanfold:`, laying a stack's values over its project's."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi
import yaml

from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.config.settings import as_secrets
from pulumi_fanfold.config.stack import StackConfig, by_dotted_names
from pulumi_fanfold.config.validation import validated

_PREFIX = "fanfold:"


class _Loader(yaml.SafeLoader):
    """Leaves `no`, `010` and dates as text, which PyYAML would read otherwise than Pulumi does."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _tag, _pattern in {"null": "null|~|", "bool": "true|false", "merge": "<<"}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$", re.IGNORECASE), None
    )


def read_config() -> StackConfig:
    known = StackConfig.model_fields
    # An unknown key is passed along unread, for the model to name.
    keys = (key for key in pulumi_internals.config_keys() if key.startswith(_PREFIX))
    unknown = {key.removeprefix(_PREFIX) for key in keys} - known.keys()
    values: dict[str, Any] = dict.fromkeys(unknown, "")
    project = _project_config()
    for key in known:
        shared = project.get(f"{_PREFIX}{key}")
        shared = shared.get("value") if isinstance(shared, Mapping) else shared
        own = pulumi.Config("fanfold").get(key)
        if (value := _laid_over(key, _decoded(key, shared), _decoded(key, own))) is not None:
            values[key] = value
    return _keeping_secrets(validated(StackConfig, values, _PREFIX))


def _decoded(key: str, value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        # The text is not quoted, since it may be a secret.
        raise ValueError(
            f"{_PREFIX}{key} is not JSON. To set one value in it, use `pulumi config set --path`."
        ) from None


def _project_config() -> Mapping[str, Any]:
    """Pulumi gives a program none of a project's value for a key that the stack sets too."""
    # A plugin and an inline program are told no root, so they look as the Pulumi CLI does.
    start = Path(pulumi.get_root_directory() or ".").resolve()
    names = "Pulumi.json", "Pulumi.yaml", "Pulumi.yml"
    for path in (folder / name for folder in (start, *start.parents) for name in names):
        if path.is_file():
            project = yaml.load(path.read_bytes(), _Loader)
            is_this_one = project.get("name") == pulumi.get_project()
            return (project.get("config") or {}) if is_this_one else {}
    return {}


def _laid_over(key: str, project: Any, stack: Any) -> Any:
    if not (isinstance(project, Mapping) and isinstance(stack, Mapping)):
        return stack
    if key == "overrides":
        project, stack = by_dotted_names(project), by_dotted_names(stack)
    # A topic of one's own and subscribers to fanfold's are two answers to one question.
    if key == "alarms" and stack.get("topic") not in (None, "null"):
        project = {}
    elif key == "alarms" and stack.keys() & {"emails", "subscriptions"}:
        project = {**project, "topic": None}
    return _merged(project, stack)


def _merged(weaker: Any, stronger: Any) -> Any:
    if not (isinstance(weaker, Mapping) and isinstance(stronger, Mapping)):
        return stronger
    return {**weaker, **{key: _merged(weaker.get(key), value) for key, value in stronger.items()}}


def _keeping_secrets(config: StackConfig) -> StackConfig:
    """Pulumi says only that something in a key is secret, and not which value."""
    secret: dict[str, Any] = {}
    if pulumi_internals.is_config_secret(f"{_PREFIX}defaults"):
        secret["defaults"] = as_secrets(config.defaults)
    if pulumi_internals.is_config_secret(f"{_PREFIX}overrides"):
        secret["overrides"] = {name: as_secrets(each) for name, each in config.overrides.items()}
    return config.model_copy(update=secret)
