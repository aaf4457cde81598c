"""Knows a message that was split before, even after its list has expired.

A duplicate may be a dead letter for months. A list made again would get a group of its own.
"""

from fanfold.aws.bucket import Bucket
from fanfold.contract import ids
from fanfold.contract.limits import DATA_RETENTION, DAY
from fanfold.contract.message import Message
from fanfold.contract.storage import SPLIT


def note_split(objects: Bucket, message: Message, made: int) -> None:
    """Call it once the items have set out. `made` is the list's date, if it has one."""
    if made:
        objects.put(_key(objects, message), str(min(message.began, made) + DATA_RETENTION))


def was_split(objects: Bucket, message: Message) -> bool:
    """Whether it was held up on its way, and was sent while an equal one had the id."""
    if not 0 < message.began < objects.cloud.now() - DAY:
        return False
    taken_until = objects.get(_key(objects, message))
    return taken_until is not None and message.began <= int(taken_until)


def _key(objects: Bucket, message: Message) -> str:
    return SPLIT + ids.scope(message.own_id, objects.bucket)
