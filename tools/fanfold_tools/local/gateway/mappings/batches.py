"""What mappings of queues and of streams share: filters, invocation and failure reports."""

import json
from contextlib import suppress

from fanfold_tools.local.gateway.formats import Json, Refused
from fanfold_tools.local.gateway.functions import pool
from fanfold_tools.local.gateway.functions.sandbox import Outcome
from fanfold_tools.local.gateway.ministack_internals import eventbridge

LONGEST_WINDOW_SECONDS = 0.1


def is_wanted(mapping: Json, record: Json) -> bool:
    """Filters are EventBridge patterns, which MiniStack matches in full only there."""
    if not (filters := (mapping.get("FilterCriteria") or {}).get("Filters")):
        return True
    with suppress(KeyError, ValueError):
        record = record | {"body": json.loads(record["body"])}
    patterns = (eventbridge._compiled_pattern(each["Pattern"]) for each in filters)
    return any(eventbridge._matches_detail(record, way) for ways in patterns for way in ways)


async def invoke(function: Json, records: list[Json], request_id: str) -> Outcome:
    if not records:
        return Outcome(False, b"null")
    try:
        return await pool.run(function, json.dumps({"Records": records}).encode(), request_id)
    except Refused as error:
        return Outcome.error(error.code, str(error))


def failures(mapping: Json, outcome: Outcome, ids: list[str]) -> set[str]:
    """The items that failed. A malformed report fails them all."""
    if outcome.failed:
        return set(ids)
    answer = outcome.value()
    if "ReportBatchItemFailures" not in mapping["FunctionResponseTypes"]:
        return set()
    if not isinstance(answer, dict):
        return set(ids) if answer else set()
    try:
        named = {each["itemIdentifier"] for each in answer.get("batchItemFailures") or []}
    except (KeyError, TypeError):
        return set(ids)
    return named if named <= set(ids) else set(ids)
