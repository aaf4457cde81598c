"""Finds deployed components through the parameter that each one writes."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.contract.names import parameter_path
from fanfold.contract.storage import MANIFEST_KEY

if TYPE_CHECKING:
    from fanfold_tools.mock_engine.engine import Run

# Gives a boto3 client for a service, in the stack's region or in `region=`.
Clients = Callable[..., Any]
# What `Parts.describe` wrote about one component.
Manifest = dict[str, Any]


class OperationError(Exception):
    """Something that the user can put right; the text says how."""


class OperatorCloud(Cloud):
    """Lets the runtime's own code act with an operator's clients."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()
        self._make = clients

    def client(self, service: str, region: str = "") -> Any:
        return self._make(service, region=region) if region else self._make(service)


def _pointers(client: Clients, path: str) -> Iterator[dict[str, str]]:
    pages = (
        client("ssm").get_paginator("get_parameters_by_path").paginate(Path=path, Recursive=True)
    )
    for page in pages:
        yield from (json.loads(parameter["Value"]) for parameter in page["Parameters"])


def deployed_stacks(client: Clients) -> list[tuple[str, str]]:
    """The project and stack of everything that fanfold has in this account and region."""
    return sorted({(each["project"], each["stack"]) for each in _pointers(client, "/fanfold")})


def find_components(client: Clients, project: str, stack: str) -> dict[str, Manifest]:
    cloud = OperatorCloud(client)
    manifests = [
        Bucket(cloud, pointer["bucket"]).read(MANIFEST_KEY)
        for pointer in _pointers(client, parameter_path(project, stack) + "/")
    ]
    return {manifest["name"]: manifest for manifest in sorted(manifests, key=lambda m: m["name"])}


def declared_components(run: "Run") -> dict[str, Manifest]:
    """The components of a program that has run, deployed or not."""
    objects = [each.inputs for each in run.of_type("BucketObjectv2")]
    manifests = [json.loads(o["content"]) for o in objects if o.get("key") == MANIFEST_KEY]
    return {manifest["name"]: manifest for manifest in sorted(manifests, key=lambda m: m["name"])}


def entry_function(manifest: Manifest) -> str:
    """The function that first gets what is sent to a component. A router has none."""
    homes, entry = manifest.get("homes", {}), manifest["entry"]["arn"]
    roles = [role for role in manifest["functions"] if homes.get(role, {}).get("arn") == entry]
    # A loop's worker, and a reducer's condition, are redriven through the entry too.
    return str(next((role for role in ("load", "join") if role in roles), (*roles, "")[0]))


def component_at(manifests: Iterable[Manifest], to: Manifest) -> Manifest | None:
    """The component that an item of a manifest's `to` leads to, if it is among these."""
    return next((each for each in manifests if each["entry"]["arn"] == to["target"]["arn"]), None)
