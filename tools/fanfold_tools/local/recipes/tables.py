"""Recipes for tables and their items."""

import json
from typing import Any

from fanfold_tools.local.creation import Creation, Recipe


def _keyed(given: dict[str, Any]) -> dict[str, Any]:
    """Move a table's or an index's keys and capacity to where the API has them."""
    keys = {given.pop(f"{role}Key", None): role.upper() for role in ("hash", "range")}
    keys.pop(None, None)
    shaped: dict[str, Any] = {"keySchema": given.pop("keySchemas", keys)}
    if reads := given.pop("readCapacity", None):
        shaped["provisionedThroughput"] = {
            "readCapacityUnits": reads,
            "writeCapacityUnits": given.pop("writeCapacity", None),
        }
    return shaped


def _index(given: dict[str, Any]) -> dict[str, Any]:
    rest = dict(given)
    projection = {key: rest.pop(key, None) for key in ("projectionType", "nonKeyAttributes")}
    shaped = {"indexName": rest.pop("name"), "projection": projection, **_keyed(rest)}
    return shaped | rest


def table(c: Creation) -> None:
    indexes = [_index(each) for each in c.take("globalSecondaryIndexes", [])]
    partition_key = {"hashKey": c.left.get("hashKey")}
    local_indexes = [_index(partition_key | each) for each in c.take("localSecondaryIndexes", [])]
    encryption = dict(c.take("serverSideEncryption", {}))
    if key := encryption.pop("kmsKeyArn", None):
        encryption |= {"sseType": "KMS", "kmsMasterKeyId": key}
    stream, name = c.pick("streamEnabled streamViewType"), c.name()
    made = c.call(
        "dynamodb.create_table",
        "billingMode tableClass deletionProtectionEnabled onDemandThroughput",
        tableName=name,
        attributeDefinitions={each["name"]: each["type"] for each in c.take("attributes")},
        globalSecondaryIndexes=indexes or None,
        localSecondaryIndexes=local_indexes or None,
        streamSpecification=stream if stream.get("streamEnabled") else None,
        sseSpecification=encryption or None,
        tags=c.tags(),
        **_keyed(c.left),
    )
    c.outputs["streamArn"] = made["TableDescription"].get("LatestStreamArn", "")
    if (ttl := c.take("ttl", {})).get("enabled"):
        c.call("dynamodb.update_time_to_live", tableName=name, timeToLiveSpecification=ttl)
    if recovery := c.take("pointInTimeRecovery"):
        wanted = {"pointInTimeRecoveryEnabled": recovery["enabled"]}
        operation = "dynamodb.update_continuous_backups"
        c.call(operation, tableName=name, pointInTimeRecoverySpecification=wanted)


def item(c: Creation) -> None:
    c.pick("hashKey rangeKey")  # the item holds them
    c.call("dynamodb.put_item", "tableName", item=json.loads(c.take("item")))


RECIPES: dict[str, Recipe] = {
    "dynamodb:Table": table,
    "dynamodb:TableItem": item,
}
