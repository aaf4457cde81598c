"""The table of a `Callback`: one row for each token, on which its outcomes race.

A row gets `waiting` when `start` has returned, and `outcome` from an answer, an error or the
deadline. Each is written once, in either order. Whoever writes the second asks for the row to be
settled, and the deadline's timer asks again, in case they crashed in between.
"""

import re
from typing import Any, NamedTuple

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.aws.table import Key, Row, Table, key_of
from fanfold.contract import ids
from fanfold.contract.codec import as_payload, dumps, loads
from fanfold.contract.limits import ERROR_CHARACTERS, SQS_RETENTION
from fanfold.contract.message import FAILED, Message, decode, encode
from fanfold.contract.storage import TOKEN_ROWS
from fanfold.contract.tasks import Settle, with_task
from fanfold.contract.wiring import Target
from fanfold.gathered import pages
from fanfold.transport.sender import Sender

DEADLINE_PASSED = "DeadlineExceeded: no answer came before the deadline"


class Waiting(NamedTuple):
    message: Message  # with the payload that `start` was given
    started: Any  # what `start` returned


class Tokens:
    """A token is the name of its row, which a retry derives again, and then a random secret."""

    def __init__(self, cloud: Cloud, answers: Target) -> None:
        self._cloud = cloud
        self._answers = answers
        self._table = Table(cloud, answers.tokens, answers.region)
        self._objects = Bucket(cloud, answers.bucket, answers.region)

    def issue(self, message: Message, deadline: int) -> Row:
        """The message's row. The first attempt makes it, and a redrive gets a new one."""
        name, now = self._name_for(message), self._cloud.now()
        row = {
            "token": name + self._cloud.token(),
            "due": int((now + deadline) * 1000) + 1,
            # A request to settle it may wait in a queue, and then in a DLQ.
            "expires": int(now) + deadline + 2 * SQS_RETENTION,
        }
        issued = self._table.update(_key(name), defaults=row)
        assert issued is not None
        return issued

    def of(self, message: Message) -> Row | None:
        return self._table.get(_key(message.token or self._name_for(message)))

    def hold(self, message: Message, waiting: Waiting) -> Row | None:
        """Keep the message for as long as it waits. If a duplicate was first, that one stands."""
        held = {
            "envelope": encode(message.afresh()._replace(is_result=False, task={}), "null"),
            "given": dumps(pages.member(0, waiting.message.payload, self._objects)),
            "waiting": dumps(pages.member(0, waiting.started, self._objects)),
        }
        return self._table.update(
            _key(message.token), defaults=held, expect={"token": message.token}
        )

    def waiting(self, row: Row) -> Waiting:
        message = decode(loads(row["envelope"]), "")._replace(payload=self._payload(row["given"]))
        return Waiting(message, self._payload(row["waiting"]))

    def answer(self, row: Row, result: Any, **expect: None) -> Row:
        return self._decide(row, pages.member(0, result, self._objects), expect)

    def fail(self, row: Row, error: str, **expect: None) -> Row:
        return self._decide(row, pages.Entry(0, FAILED, error[:ERROR_CHARACTERS]), expect)

    def error(self, row: Row) -> str:
        """Why the token failed. It is empty if it has a result, or no outcome yet."""
        entry = pages.Entry(*loads(row.get("outcome", '[0,""]')))
        return str(entry.content) if entry.kind == FAILED else ""

    def has_result(self, row: Row) -> bool:
        return "outcome" in row and not self.error(row)

    def result(self, row: Row) -> Any:
        return self._payload(row["outcome"])

    def ask_to_settle(self, row: Row) -> None:
        if "waiting" in row and "outcome" in row and "settled" not in row:
            request = with_task(decode(loads(row["envelope"]), ""), Settle(is_due=False))
            Sender(self._cloud, "fanfold.resume").post(self._answers, request)

    def mark_settled(self, token: str) -> None:
        self._table.update(_key(token), values={"settled": 1}, expect={"token": token})

    def resume(self, token: str, result: Any, error: str | None) -> bool:
        if error is not None and result is not None:
            raise ValueError("resume takes a result or an error, not both.")
        is_token = isinstance(token, str) and re.fullmatch("[0-9a-f]{64}", token)
        row = self._table.get(_key(token)) if is_token else None
        # DynamoDB may take days to delete a row that has expired.
        if row is None or row["token"] != token or row["expires"] <= self._cloud.now():
            raise LookupError(
                "The token is not one of this callback's, or it has expired. "
                "Pass the whole of fanfold.current().token, as `start` was given it."
            )
        if error is None:
            result = as_payload(result)
            row = self.answer(row, result)
            has_won = self.has_result(row) and ids.of_key(self.result(row)) == ids.of_key(result)
        else:
            error = f"CallbackFailed: {error}"
            row = self.fail(row, error)
            has_won = self.error(row) == error[:ERROR_CHARACTERS]
        if has_won:
            self.ask_to_settle(row)
        return has_won

    def _decide(self, row: Row, outcome: pages.Entry, expect: dict[str, None]) -> Row:
        """The row with the outcome that won, unless `expect` kept it from having one."""
        if "outcome" in row:
            return row
        undecided = {"token": row["token"], "outcome": None, **expect}
        won = self._table.update(key_of(row), values={"outcome": dumps(outcome)}, expect=undecided)
        return won or self._table.get(key_of(row)) or row

    def _name_for(self, message: Message) -> str:
        return ids.callback(message.id, self._answers.bucket, message.round)

    def _payload(self, entry: str) -> Any:
        return pages.Entry(*loads(entry)).payload(self._objects)


def _key(token: str) -> Key:
    return TOKEN_ROWS + token[:32], "token"
