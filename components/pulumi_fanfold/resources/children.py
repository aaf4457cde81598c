"""Declares a component's child resources, with the names and options that they share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import pulumi

from fanfold.contract.names import child_name

_R = TypeVar("_R", bound=pulumi.Resource)


def secret_outputs(tags: Mapping[str, Any]) -> list[str] | None:
    """The provider repeats a resource's tags in another output, which must keep their secrets."""
    return ["tags_all"] if any(isinstance(each, pulumi.Output) for each in tags.values()) else None


class Children:
    def __init__(
        self, parent: pulumi.ComponentResource, name: str, opts: pulumi.ResourceOptions | None
    ) -> None:
        self.parent, self._name = parent, name
        self._opts = opts or pulumi.ResourceOptions()
        self.all: list[pulumi.Resource] = []
        """Those declared so far."""
        self.former_keys: dict[str, str] = {}
        """Parts of names that have changed, and what each was. Pulumi is told by an alias."""

    def options(self, after: Sequence[pulumi.Resource] = ()) -> pulumi.ResourceOptions:
        # Providers, protection and transformations pass from parent to child by themselves.
        return pulumi.ResourceOptions(
            parent=self.parent,
            depends_on=list(after),
            retain_on_delete=self._opts.retain_on_delete,
            deleted_with=self._opts.deleted_with,
        )

    def add(
        self, kind: type[_R], /, *name: str, after: Sequence[pulumi.Resource] = (), **inputs: Any
    ) -> _R:
        make: Any = kind
        opts = self.options(after)
        opts.additional_secret_outputs = secret_outputs(inputs.get("tags", {}))
        for key, former in self.former_keys.items():
            if any(key in part for part in name):
                was = child_name(self._name, *(part.replace(key, former) for part in name))
                opts.aliases = [pulumi.Alias(name=was)]
        resource: _R = make(child_name(self._name, *name), **inputs, opts=opts)
        self.all.append(resource)
        return resource
