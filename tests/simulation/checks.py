"""The promises that hold in every scenario."""

import json

from fanfold.contract.storage import HEAD_ROWS
from fanfold.contract.tasks import Rescan
from fanfold.reducer.heads import CLOSING, OPEN, group_of
from simulation.script import Violation, require

# Scheduler may be a minute late.
_GRACE_SECONDS = 120


def name_of(letter):
    """What the script calls the letter's payload."""
    payload = letter.payload if isinstance(letter.payload, dict) else {}
    payload = payload["new"] if "sequence" in payload else payload  # a table's change
    payload = payload["given"] if "started" in payload else payload  # a callback's, yet to wait
    is_in_a_branch = letter.messages[0].scopes and letter.function != "worker"
    if payload.get("name") == letter.chain and is_in_a_branch:
        return f"{letter.chain}/{letter.index}"
    return payload.get("name") or payload.get("id") or payload.get("key")


def is_unmatched(letter):
    return letter.function == "unmatched"


def is_rescan(letter):
    """Such a letter names no chain, and may hold up any of its reducer's groups."""
    return isinstance(letter.messages[0].body, Rescan)


def is_deadline(letter):
    """Whether it is a reducer's. A callback's missed deadline is a failure that a redrive mends."""
    return letter.function != "start" and letter.error.startswith("DeadlineExceeded")


def is_failure(letter):
    return not (is_unmatched(letter) or is_deadline(letter))


def reducers(aws):
    """The wiring of each reducer's own function."""
    wirings = [function.wiring for function in aws.functions]
    return [wiring for wiring in wirings if wiring.entry == "join"]


def heads(aws, wiring, state):
    rows = aws.rows(wiring.peers["queue"].table)
    return [row for row in rows if row["pk"].startswith(HEAD_ROWS) and row["state"] == state]


def is_stuck(component, letters):
    """Whether the reducer's own work is waiting for a redrive."""
    return any(
        (each.component, each.function) == (component, "join") and is_failure(each)
        for each in letters
    )


def each_group_has_one_membership(script):
    seen = {}
    for emission in script.emissions:
        content = json.dumps([emission.name, emission.event, emission.members])
        group = emission.event["id"]
        require(seen.setdefault(group, content) == content, f"group {group} has two memberships")
        count = emission.event["data"]["count"]
        require(count == len(emission.members), f"group {group} miscounts its members")
        for member in emission.members:
            if member not in script.answers[member["name"]]:
                raise Violation(f"nobody sent {member}")


def no_group_is_forgotten(aws, letters, all_letters):
    """None is left half closed, and each deadline has the effect that was asked for."""
    for wiring in reducers(aws):
        if is_stuck(wiring.component, letters):
            continue
        require(not heads(aws, wiring, CLOSING), f"a group of {wiring.component} is half closed")
        overdue = {
            group_of(head)
            for head in heads(aws, wiring, OPEN)
            if head["due"] / 1000 + _GRACE_SECONDS < aws.world.now
        }
        choice = wiring.options["on_deadline"]
        if choice == "partial" or wiring.options["strategy"] in ("window", "quiet"):
            require(not overdue, f"{overdue} should have closed by now")
        elif choice == "fail":
            alarmed = {letter.payload["group"] for letter in all_letters if is_deadline(letter)}
            require(overdue <= alarmed, f"{overdue - alarmed} passed the deadline in silence")
        else:
            require(aws.metrics["ExpiredGroups"] >= len(overdue), "an expiry was not counted")


def each_letter_is_explained(aws, letters):
    """A message is dead-lettered only after as many failures as it has attempts.

    Give it only new letters, since a redrive of a duplicate starts the count again.
    """
    attempts = {str(function): function.wiring.retries + 1 for function in aws.functions}
    for letter in filter(is_failure, letters):
        if (key := (letter.where, name_of(letter))) in aws.script.final_failures:
            continue
        own = aws.script.failures[key] - aws.script.redriven_failures[key] + aws.carried[letter.id]
        # A batch that Lambda has given up may be read again after a redrive of its changes.
        injected = aws.blame.attempts_lost(letter, ever=letter.error.startswith("NotCopied"))
        if aws.was_unwritten(letter):
            own, injected = aws.script.failures[key], aws.blame.attempts_lost(letter, ever=True)
        aws.checks["dead letter", "made"] += 1
        aws.checks["dead letter", "eased"] += injected > 0
        aws.checks["dead letter", "waived"] += injected >= attempts[letter.where]
        require(
            own + injected >= attempts[letter.where],
            f"{own} failures and {injected} faults do not explain {letter}",
        )
