"""A memory stack under watch, and an operator who meets no faults and takes no time."""

from collections import Counter, defaultdict

from fanfold.aws.bucket import Bucket
from fanfold.aws.table import read_row
from fanfold.contract.configs import SWEEP_MINUTES_WITH_RUNS
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Message
from fanfold.contract.tasks import Cursor, Resend
from fanfold.gathered.pages import entries_of
from fanfold_tools.memory.account import Account
from fanfold_tools.memory.sandbox import EXITED, TIMED_OUT
from fanfold_tools.memory.services.sqs import COUNTS_LAG
from fanfold_tools.memory.stack import MemoryStack
from fanfold_tools.operations import DeadLetter
from simulation.blame import Blame
from simulation.checks import name_of
from simulation.script import Script
from simulation.watching import WatchedSandbox

SINK = "results"
# Any other error is a bug, even if a retry would hide it.
_EXPECTED_ERRORS = {
    "AwsError",
    "Crash",
    "NotAccepted",
    "Refused",
    "ScriptedError",
    "Throttled",
    "TimeoutError",
}


class Aws(Account):
    sandbox_class = WatchedSandbox

    def __init__(self, seed=0):
        super().__init__(seed)
        self.world.most_turns = 200_000
        self.script = Script(self)
        self.blame = Blame(self)
        self.originals = defaultdict(set)  # by a body that a keeper wrote, the letters it replaced
        self._seen = set()  # the ids of the letters that are no longer new
        self._letter_from_aws = 0  # when the last one came
        self.unwritten = set()  # the loops' letters that the last redrive completes
        self.carried = Counter()  # by id, the failed attempts in a relay's letter that was redriven
        self.checks = Counter()  # by name, and by how far faults excused it
        self.metrics = Counter()
        self.sites = set()  # each of the runtime's calls, with "reached" or a kind of crash
        self.expected_errors = set(_EXPECTED_ERRORS)  # a story may add to them

    def start(self, blueprint):
        """Deploy the program. `sizes` and `pace` must be set before."""
        self.stack = MemoryStack(self, blueprint)

    @property
    def functions(self):
        return list(self.lambda_.functions.values())

    def is_expected(self, error):
        if error in (EXITED, TIMED_OUT, "NotDelivered") and self.faults.harm.total():
            return True
        # Losing a race to another consumer is no reason to fail.
        has_conflicts = self.faults.injected["conflict"] > 0
        return error in self.expected_errors or (error == "Conflict" and has_conflicts)

    def run(self, seconds=0):
        """Let that much time pass, and go on until only timers are left."""
        self.world.pass_time(seconds)
        self.world.settle(timers=True)

    def rest(self, seconds):
        """The same, and then until a sweep has had its time to see each letter that AWS wrote."""
        unseen_for = COUNTS_LAG + 60 * SWEEP_MINUTES_WITH_RUNS
        while True:
            faults_before = self.faults.injected.total()
            self.run(seconds)
            if self.faults.injected.total() > faults_before and self._has_an_unswept_letter():
                self._letter_from_aws = self.world.now
                self.sweeps.note_activity()  # or the next sweep might be left out
            if (seconds := self._letter_from_aws + unseen_for - self.world.now) <= 0:
                return

    def _has_an_unswept_letter(self):
        return not all(letter.messages[0].cause for letter in self.dead_letters())

    def note_arrival(self, arn, body):
        super().note_arrival(arn, body)
        if "--dlq-" in arn and '"failure":{' not in body:
            self._letter_from_aws = self.world.now

    def entry(self, component):
        return self.stack.manifest(component).entry

    def send(self, target, chain, payload, **fields):
        self.world.note("operator sends", payload["name"])
        self.stack.sender.send(target, Message(chain, payload["name"], Payload(payload), **fields))

    def results(self):
        return self.stack.received(SINK)

    def members(self, wiring, rows):
        entries = [entry for row in rows for entry in entries_of(row) if entry.is_member]
        return [entry.payload(Bucket(self.stack.cloud, wiring.bucket)) for entry in entries]

    def rows(self, table):
        return [read_row(item) for item in self.dynamodb.tables[table].items()]

    def dead_letters(self):
        return [letter for letter, _, _ in self._letters()]

    def new_letters(self):
        """Those that have come since the last call. One that a keeper has rewritten is not new."""
        new, seen = [], self._seen.copy()
        for letter, _, message in self._letters():
            originals = self.originals.get(message.as_received()["Body"], {letter.letter_id})
            if letter.letter_id not in seen and not originals <= seen:
                new.append(letter)
            self._seen.add(letter.letter_id)
        self.originals.clear()  # a later sweep may write the same body for another letter
        return new

    def redrive(self, wanted):
        """Send the wanted letters again, and say how many there were."""
        chosen = [each for each in self._letters() if wanted(each[0])]
        self.unwritten = {
            (letter.component, letter.chain, cursor.position, cursor.resumed().redrives)
            for letter, _, _ in chosen
            if isinstance(cursor := _body_of(letter), Cursor) and cursor.has_failed
        }
        for letter, queue, message in chosen:
            self.world.note("operator redrives", letter)
            self.blame.forgive(letter)
            if isinstance(retry := letter.messages[0].body, Resend):
                self.carried[letter.id] = max(self.carried[letter.id], retry.attempts.failed)
            key = letter.where, name_of(letter)
            self.script.redriven_failures[key] = self.script.failures[key]
            letter.send_again(self.stack.sender)
            queue.delete(message)
        return len(chosen)

    def was_unwritten(self, letter):
        """Whether `load` had failed to write this letter, and its own redrive has now done so."""
        cursor, loop = letter.messages[0].body, (letter.component, letter.chain)
        is_workers = isinstance(cursor, Cursor) and letter.function == "worker"
        # A step that crashed may have finished some items, which its cursor does not show.
        positions = range(cursor.position + 1) if is_workers else ()
        return any((*loop, each, cursor.redrives) in self.unwritten for each in positions)

    def _letters(self):
        for manifest in self.stack.manifests.values():
            objects = Bucket(self.stack.cloud, manifest.bucket)
            for key, described in manifest.dead_letter_queues.items():
                queue = self.sqs.queue(described.url)
                for message in queue.messages:
                    yield (
                        DeadLetter.read(manifest, key, message.as_received(), objects),
                        queue,
                        message,
                    )


def _body_of(letter):
    message = letter.messages[0]
    return (message.from_relay() if isinstance(message.body, Resend) else message).body
