"""Dead-letters the oldest messages of a FIFO queue that is not paused, before SQS deletes them.

Its function may be unable to run, or too slow. SQS then dead-letters only the first messages of
each group, and hides the others while Lambda holds those. So the keeper switches the queue's
mapping off, waits for Lambda to let go, sets the old messages aside, and switches it on again.
"""

from fanfold.contract.codec import dumps, loads
from fanfold.contract.errors import Unfinished
from fanfold.contract.failure import Failure
from fanfold.contract.limits import LONGEST_IN_QUEUE
from fanfold.contract.manifest import Watch
from fanfold.contract.storage import DATA
from fanfold.execution.pauses import read_pause
from fanfold.keeper.component import Component
from fanfold.keeper.metrics import has_reached_threshold
from fanfold.keeper.paused import set_old_aside
from fanfold.keeper.reading import SPARE_SECONDS, Reading

# A little under the longest time between sweeps, so that a message has several chances in its last
# day, and a function that works is seldom stopped.
_PASS_SECONDS = 5 * 3600
_LOOK_BACK_SECONDS = 1800
# A mapping takes about this long to switch, and SQS's counts may be as old.
_SETTLING_SECONDS = 60
_TOO_OLD = Failure(
    "WaitedTooLong",
    "it waited 13 days in a FIFO queue, and SQS keeps a message for 14. "
    "Its function may be too slow, or unable to run",
)


def save_stalled_messages(component: Component) -> None:
    for key, queue in component.queues.items():
        if queue.fifo:
            _FifoQueue(component, key).save()


class _FifoQueue:
    def __init__(self, component: Component, key: str) -> None:
        self._component, self._key, self._queue = component, key, component.queues[key]
        self._runtime, self._cloud = component.runtime, component.runtime.cloud
        self._name = self._queue.arn.rpartition(":")[2]

    def save(self) -> None:
        objects, note = self._runtime.objects, f"{DATA}swept/stalled/{self._name}"
        # The note names the mappings to switch on again, so a later sweep can finish this pass.
        began, uuids = loads(objects.get(note) or "[0,null]")
        if uuids is None:
            if self._cloud.now() < began + _PASS_SECONDS or not self._is_stalled():
                return
            began, uuids = self._cloud.now(), self._mappings(on=True)
        while True:
            # It is written each time, since a sweep that overlaps this one may have ended the pass.
            objects.put(note, dumps([began, uuids]))
            self._switch(uuids, on=False)
            if self._runtime.remaining() < SPARE_SECONDS + _SETTLING_SECONDS:
                raise Unfinished
            self._cloud.sleep(_SETTLING_SECONDS)
            if self._has_lambda_let_go(began):
                break
        with Reading(self._runtime, self._queue) as reading:
            set_old_aside(self._component, self._key, _TOO_OLD, reading, self._cloud.now())
        if not self._is_paused():
            self._switch(uuids, on=True)
        objects.put(note, dumps([began, None]))

    def _is_stalled(self) -> bool:
        metric = "AWS/SQS", "ApproximateAgeOfOldestMessage", {"QueueName": self._name}
        age = Watch("", *metric, LONGEST_IN_QUEUE)
        return has_reached_threshold(self._cloud, age, _LOOK_BACK_SECONDS) and not self._is_paused()

    def _is_paused(self) -> bool:
        pause = read_pause(self._runtime.objects)
        return bool(pause and (pause.queues is None or self._key in pause.queues))

    def _has_lambda_let_go(self, began: float) -> bool:
        """After a visibility timeout, only messages that wait for a retry can still be hidden."""
        hidden, timeout = names = "ApproximateNumberOfMessagesNotVisible", "VisibilityTimeout"
        found = self._cloud.client("sqs").get_queue_attributes(
            QueueUrl=self._queue.url, AttributeNames=list(names)
        )["Attributes"]
        latest = began + _SETTLING_SECONDS + int(found[timeout])
        return not int(found[hidden]) or self._cloud.now() > latest

    def _mappings(self, *, on: bool) -> list[str]:
        """The UUIDs of those that are on, or else off, or are on their way to that."""
        states = self._component.mappings(self._key)
        return [uuid for uuid in states if states[uuid].startswith("Disabl") != on]

    def _switch(self, uuids: list[str], *, on: bool) -> None:
        """Lambda refuses this for a mapping that is changing, and the sweep is then retried."""
        for uuid in self._mappings(on=not on):
            if uuid in uuids:
                self._cloud.client("lambda").update_event_source_mapping(UUID=uuid, Enabled=on)
