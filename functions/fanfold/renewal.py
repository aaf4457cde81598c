"""Keeps whatever a message refers to from expiring, when it is redriven or posted again."""

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.aws.table import Table
from fanfold.contract import ids
from fanfold.contract.kinds import Payload, Recovery
from fanfold.contract.message import Message
from fanfold.contract.tasks import Drain, Freeze, GroupAction, Notice, Publish, Renew, Resend
from fanfold.contract.wiring import Target
from fanfold.gathered.renewing import renew_rows, renew_value
from fanfold.lists import saved as lists
from fanfold.reducer.heads import EMITTED, head_key
from fanfold.reducer.lifetimes import renew_head, renew_pages
from fanfold.waiting.tokens import Tokens


def renew(cloud: Cloud, home: Target, message: Message, *, saves_lists: bool = False) -> None:
    """`home` is where the message is going. `saves_lists` says that a `load` function is there."""
    objects = Bucket(cloud, home.bucket, home.region)
    table = Table(cloud, home.table, home.region)
    until = int(cloud.now()) + home.keep
    if isinstance(message.body, Resend):
        message = message.from_relay()
    renew_value(objects, message.payload)
    renew_value(objects, message.inputs)
    if home.tokens and message.token:
        Tokens(cloud, home).renew(message)
    match message.body:
        case Publish(chunks):
            lists.renew(objects, ids.scope(message.id, home.bucket), range(*chunks))
        case Payload() | Recovery() if saves_lists:
            scope = ids.scope(message.id, home.bucket)
            lists.renew(objects, scope)
            if message.given_id:
                objects.renew(lists.claim_key(scope))
        case GroupAction(group) | Freeze(group) | Renew(group):
            head = table.get(head_key(group))
            if head and head["state"] == EMITTED:
                # Without its head, a group that has closed would seem to have lost its members.
                renew_rows(table, objects, [head], until)
            elif head and cloud.now() < head["expires"]:
                numbers = range(cloud.sizes.page_count(head["total"]))
                renew_pages(table, objects, group, numbers, until)
                renew_head(table, objects, head, until)
        case Notice(keys):
            rows = [row for pk, sk in keys if (row := table.get((pk, sk)))]
            renew_rows(table, objects, rows, until)
        case Drain(inbox):
            renew_rows(table, objects, table.query(inbox), until)
