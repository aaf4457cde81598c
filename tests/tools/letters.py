"""Dead letters as a worker writes them, from a failure that has since passed."""

from fanfold.contract.failure import Failure
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Attempts, Cause, Message


def plant_letters(stack, payloads):
    manifest = stack.manifest("jobs")
    dlq = manifest.entry._replace(url=manifest.dead_letter_queues["worker"].url)
    cause = Cause("jobs", "worker", Failure("OSError", "down"))
    letters = [
        Message("c", str(number), Payload(payload), attempts=Attempts(round=1), cause=cause)
        for number, payload in enumerate(payloads)
    ]
    assert not stack.sender.try_send([dlq], letters)
