"""Moved to `fanfold_tools.operations`."""

import json
from typing import TYPE_CHECKING, Any

from fanfold.contract.storage import MANIFEST_KEY
from fanfold_tools.operations import Clients, OperationError

if TYPE_CHECKING:
    from fanfold_tools.mock_engine.engine import Run

__all__ = ["Clients", "OperationError"]
Manifest = dict[str, Any]


def declared_components(run: "Run") -> dict[str, Manifest]:
    objects = [each.inputs for each in run.of_type("BucketObjectv2")]
    manifests = [json.loads(o["content"]) for o in objects if o.get("key") == MANIFEST_KEY]
    return {manifest["name"]: manifest for manifest in sorted(manifests, key=lambda m: m["name"])}
