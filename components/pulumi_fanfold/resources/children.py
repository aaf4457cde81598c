"""Declares a component's child resources, with the names and options that they share."""

from collections.abc import Sequence
from typing import Any, TypeVar

import pulumi

from fanfold.contract.names import child_name

_R = TypeVar("_R", bound=pulumi.Resource)


class Children:
    def __init__(
        self, parent: pulumi.ComponentResource, name: str, opts: pulumi.ResourceOptions | None
    ) -> None:
        self.parent, self._name = parent, name
        self._opts = opts or pulumi.ResourceOptions()
        self.all: list[pulumi.Resource] = []
        """Those declared so far."""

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
        """The name becomes part of the URN, so changing it replaces the resource."""
        make: Any = kind
        resource: _R = make(child_name(self._name, *name), **inputs, opts=self.options(after))
        self.all.append(resource)
        return resource
