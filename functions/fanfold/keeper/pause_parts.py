"""What a pause switches off, and how that goes on again. The command and the keeper share it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import digest
from fanfold.contract.errors import raise_first
from fanfold.contract.limits import BATCH_ENTRIES
from fanfold.contract.manifest import Manifest
from fanfold.contract.message import Message
from fanfold.contract.names import RELAY, RESERVED
from fanfold.contract.tasks import Release
from fanfold.execution.pauses import Pause
from fanfold.transport.sender import Sender

# The relay has a minute for a batch of ten requests.
_KEYS_IN_A_REQUEST = 10


class Parts(NamedTuple):
    """What is switched off, to hold a component or one of its functions."""

    functions: list[str]  # their names in AWS
    queues: list[str]  # their keys


def pausable(manifest: Manifest) -> list[str]:
    """The functions that can be paused alone. Any other has a caller that would not wait."""
    unable = {"on_error", *(("join", "condition") if manifest.join else ())}
    own = [key for key in manifest.functions if key in manifest.homes]
    return [key for key in own if key not in unable and not key.startswith(RESERVED)]


def parts_of(manifest: Manifest, key: str | None = None) -> Parts:
    # These two are paused together, since a loop waits only when it can invoke neither.
    keys = ("load", "worker") if manifest.loop and key in ("load", "worker") else (key,)
    invoked = [
        manifest.functions[each].name
        for each, home in manifest.homes.items()
        if home.kind == "function" and each in manifest.functions and (not key or each in keys)
    ]
    # A worker's queue of packs is paused with it, unless that name belongs to another function.
    own = {*keys, *({f"{key}-packs"} - manifest.functions.keys())}
    return Parts(invoked, [each for each in manifest.queues if not key or each in own])


def concurrency_of(cloud: Cloud, function: str) -> int | None:
    answer = cloud.client("lambda").get_function_concurrency(FunctionName=function)
    reserved: int | None = answer.get("ReservedConcurrentExecutions")
    return reserved


def restore_concurrency(cloud: Cloud, names: Iterable[str], record: Pause) -> None:
    functions = cloud.client("lambda")
    # A deployment during the pause may have set another concurrency, which then stays.
    for each in [each for each in names if concurrency_of(cloud, each) == 0]:
        if reserved := record.concurrency.get(each):
            functions.put_function_concurrency(
                FunctionName=each, ReservedConcurrentExecutions=reserved
            )
        else:
            functions.delete_function_concurrency(FunctionName=each)


def release(sender: Sender, manifest: Manifest, keys: Iterator[str]) -> None:
    """Ask the relay to send these held events again."""
    key_lists = iter(lambda: list(islice(keys, _KEYS_IN_A_REQUEST)), [])
    requests = (Message(digest(each), digest(each), Release(each)) for each in key_lists)
    while batch := dict(enumerate(islice(requests, BATCH_ENTRIES))):
        raise_first(sender.transport(manifest.homes[RELAY]).send(batch))
