"""Edits a generated program while it is at work, and rolls the edits back."""

from copy import copy
from itertools import islice

from fanfold.contract.names import KEEPER
from fanfold_tools.mock_engine.deployment import DeployError
from simulation.generated.programs import Draw
from simulation.generated.record import Former

_MOST_UPDATES = 3  # each runs the whole Pulumi program


class Editor:
    MOVES = ("edit", "roll_back", "finish")

    def __init__(self, operator, config):
        self.operator, self.config = operator, config
        self.program, self.record, self.world = operator.program, operator.record, operator.world
        self.is_half_way = False
        self._undo = []  # shapes, fields and values
        self._updates = 0

    def edit(self):
        random = self.world.random
        shape = random.choice([each for each in self.program.flow.walk() if each.editable])
        field = random.choice(shape.editable)
        drawn = (getattr(shape.draw(Draw(random.random())), field) for _ in range(20))
        before = getattr(shape, field)
        value = next((each for each in drawn if each != before), before)
        if value != before and self._deploy(shape, field, value):
            self._undo.append((shape, field, before))

    def roll_back(self):
        if self._undo and self._deploy(*self._undo[-1]):
            self._undo.pop()

    def finish(self):
        """Deploy again after an update that stopped."""
        if self.is_half_way:
            self.operator.say("deploy again")
            self._update(stop_after=None)

    def answer_alarms(self):
        """An update that stopped may have made a DLQ, and not yet told the manifest of it."""
        stack = self.operator.stack
        manifests = stack.manifests.values()
        listed = {each.url for m in manifests for each in m.dead_letter_queues.values()}
        urls = (each.outputs["url"] for each in stack.resources if _is_a_dlq(each))
        is_hidden = any(stack.account.sqs.queue(url).messages for url in urls if url not in listed)
        if self._empty_replaced_dlqs(listed) or is_hidden:
            self.finish()

    def _empty_replaced_dlqs(self, listed):
        """Move their letters by hand, as the preview would ask. Only an alarm tells of them."""
        stack = self.operator.stack
        alarms = [each for each in stack.resources + stack.replaced if each.type.endswith("Alarm")]
        watched = {each.inputs["dimensions"].get("QueueName") for each in alarms}
        successors = {each.name: each.outputs["url"] for each in stack.resources if _is_a_dlq(each)}
        has_moved = False
        for dlq in filter(_is_a_dlq, stack.replaced):
            if dlq.outputs["url"] in listed or dlq.outputs["name"] not in watched:
                continue
            old, url = stack.account.sqs.queue(dlq.outputs["url"]), successors[dlq.name]
            for message in list(old.messages):
                self.operator.say(f"move a letter from the old {dlq.name} to the new")
                received = message.as_received()
                ids = dict.fromkeys(
                    ("MessageGroupId", "MessageDeduplicationId"), self.world.token()
                )
                body = {"MessageBody": received["Body"], **(ids if url.endswith(".fifo") else {})}
                stack.account.sqs.queue(url).send(body)
                old.delete(message)
                has_moved = True
        return has_moved

    def _deploy(self, shape, field, value):
        if self._updates == _MOST_UPDATES:
            return False
        self._updates += 1
        former = Former(copy(shape))
        setattr(shape, field, value)
        self.record.former_shapes.append(former)
        self.operator.say(f"deploy {next(shape.describe())}")
        if not (is_accepted := self._update(self.world.random.choice((None, None, 2, 6, 15)))):
            setattr(shape, field, getattr(former.shape, field))
            self.record.former_shapes.pop()
        return is_accepted

    def _update(self, stop_after):
        steps = self.operator.stack.updating(self.program.declare, config=self.config)
        blows = self.operator.stack.account.faults.blows
        changed, blows_before = [], len(blows)
        try:
            changed.extend(islice(steps, stop_after))
        except DeployError as error:
            # A removal check stops the update if a fault keeps it from counting.
            has_struck = any(
                each.function.wiring.function == KEEPER for each in blows[blows_before:]
            )
            if not (has_struck and "could not be counted" in str(error)):
                raise
            stop_after = len(changed)
        except ValueError as refusal:
            self.operator.say(f"  the preview refuses: {' '.join(str(refusal).split()):.200}")
            return False
        self.is_half_way = len(changed) == stop_after
        # Meanwhile a relay may have forgotten a function that still runs, whose retries then
        # become dead letters.
        expected = self.operator.stack.account.expected_errors
        (expected.add if self.is_half_way else expected.discard)("UnknownFunction")
        if self.is_half_way:
            self.operator.say(f"  it stops after {', '.join(each.label for each in changed)}")
        else:
            for former in self.record.former_shapes:
                former.until = min(former.until, self.world.now)
        self.operator.note_movement(job.chain for job in self.record.jobs)
        return True


def _is_a_dlq(resource):
    return resource.type.endswith(":Queue") and resource.name.endswith("--dlq")
