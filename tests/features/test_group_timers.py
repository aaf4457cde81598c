"""Every group gets a timer, whichever invocation opens it."""

import pulumi_aws as aws

import pulumi_fanfold as ff
from fanfold.reducer.deadlines import Deadlines
from fanfold.reducer.groups import Groups
from fanfold_tools import memory_stack


def program():
    results = aws.sqs.Queue("results")
    ff.Reducer("pairs", ff.Count(2), group_by="key", deadline=60, on_deadline="partial", to=results)


def test_a_group_that_another_groups_timer_opens_closes_at_its_deadline(monkeypatch):
    with memory_stack(program) as stack:
        stack.send("pairs", {"key": "k", "n": 1})
        stack.wait()
        # With the stream silent, the first group's timer places the next two messages. It opens
        # the second group, and then fails to set that group's timer.
        monkeypatch.setattr(Groups, "notice", lambda self, rows: None)
        failures, start_timer = [ConnectionError()], Deadlines._set_timer

        def fail_once(self, *arguments):
            if failures:
                raise failures.pop()
            start_timer(self, *arguments)

        monkeypatch.setattr(Deadlines, "_set_timer", fail_once)
        for number in (2, 3):
            stack.advance(1)
            stack.send("pairs", {"key": "k", "n": number})
        stack.advance("10m")

        groups = [[each["n"] for each in e["data"]["members"]] for e in stack.received("results")]
        assert (groups, failures) == ([[1, 2], [3]], [])
