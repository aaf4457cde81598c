"""What a Pulumi program declared and exported."""

import functools
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fanfold_tools.operations.errors import OperationError

DEFAULT_REGION = "us-east-1"


class DeployError(OperationError):
    """The program cannot be deployed on this machine. The text says what to change."""


@dataclass(kw_only=True)
class Resource:
    """One registered resource. Keys are camelCase, and secrets are in the clear."""

    urn: str
    type: str
    name: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    custom: bool = True
    remote: bool = False
    """A component that a plugin would construct, such as those of `pulumi_awsx`."""
    parent: str | None = None
    dependencies: list[str] = field(default_factory=list)
    provider: str | None = None
    protect: bool = False
    retain_on_delete: bool = False
    replace_on_changes: tuple[str, ...] = ()
    secret_inputs: frozenset[str] = frozenset()
    secret_outputs: frozenset[str] = frozenset()
    former_names: tuple[str, ...] = ()
    """The names that its aliases give."""
    region: str = DEFAULT_REGION
    default_tags: dict[str, str] = field(default_factory=dict)
    read: bool = False
    """Looked up by `id`, not created."""
    is_stand_in: bool = False
    """It has outputs, but nothing is behind them."""
    unapplied: list[str] = field(default_factory=list)
    """The inputs that have no effect on this machine."""

    @property
    def is_fanfolds(self) -> bool:
        """Whether it is a fanfold component, or a part of one."""
        return "fanfold:index:" in self.urn.split("::")[2]

    @property
    def label(self) -> str:
        """Its name in notices and in config, such as "rds.Instance orders"."""
        return f"{short_token(self.type)} {self.name}"


@dataclass(frozen=True)
class StandIn:
    """A resource or look-up whose outputs were invented, or given in config."""

    label: str
    identifiers: frozenset[str]
    """The ARN, URL, id and name by which other resources and handlers refer to it."""
    reason: str = ""
    is_configured: bool = False


@dataclass
class Deployment:
    project: str
    stack: str
    config: dict[str, str]
    exports: dict[str, Any] = field(default_factory=dict)
    secret_exports: frozenset[str] = frozenset()
    """The names of the exports that are secret, or that hold a secret."""
    resources: list[Resource] = field(default_factory=list)
    """In order of completion, so each comes after what it depends on."""
    stand_ins: list[StandIn] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_named: bool = False
    """Whether a Pulumi.yaml names the project."""
    folder: Path = Path()
    """The program's working directory, to which the paths of its assets are relative."""

    @property
    def shown_exports(self) -> dict[str, Any]:
        """The exports as Pulumi prints them, with the secret ones hidden."""
        return self.exports | dict.fromkeys(self.secret_exports, "[secret]")

    def former_self(self, later: Resource) -> Resource | None:
        """The resource here that one of a later update takes over, by its name or an alias."""
        path = later.urn.removesuffix(later.name)
        urns = [path + name for name in (later.name, *later.former_names)]
        return next((each for urn in urns for each in self.resources if each.urn == urn), None)

    def state(self) -> dict[str, Any]:
        """As the engine gives it to a later update. Outputs that are not JSON become text."""
        state = {each.urn: {"type": each.type, "outputs": each.outputs} for each in self.resources}
        return dict(json.loads(json.dumps(state, default=repr)))

    def of_type(self, suffix: str) -> list[Resource]:
        """The resources of a type, given whole or by its last part, such as "Queue"."""
        return [r for r in self.resources if suffix in (r.type, r.type.rpartition(":")[2])]


def kind(resource: Resource) -> str:
    """Shorten "aws:sqs/queue:Queue" to "sqs:Queue"."""
    return _kind_of_type(resource.type)


@functools.cache
def _kind_of_type(token: str) -> str:
    return re.sub(r"^aws:(\w+)/\w+", r"\1", token)


def short_token(token: str) -> str:
    """Spell a type or function as Python does: "aws:ec2/getVpc:getVpc" is "ec2.get_vpc"."""
    package, *modules, name = token.split(":")
    module = "".join(modules).partition("/")[0]
    path = [each for each in (package, module) if each not in ("index", "")]
    path = path[-1:] if package in ("aws", "pulumi") else path
    return ".".join([*path, snake_case(name) if name[0].islower() else name])


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
