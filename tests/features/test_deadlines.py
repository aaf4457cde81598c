"""A reducer's timers, while Scheduler is over its quota."""

import pytest

import pulumi_fanfold as ff

from .waiting_app.support import join, refuse

over_quota = pytest.mark.parametrize(
    "code", ["ThrottlingException", "ServiceQuotaExceededException"]
)


def refuse_for_an_hour(stack, monkeypatch, code):
    world = stack.account.world
    end = world.now + 3600
    refuse(monkeypatch, stack.account.scheduler, "create_schedule", code, lambda _: world.now < end)


@over_quota
def test_a_window_closes_on_time_and_makes_no_dead_letter(fanfold_stack, monkeypatch, code):
    stack = fanfold_stack(lambda: join(ff.Window("3h")))
    refuse_for_an_hour(stack, monkeypatch, code)
    stack.send("join", 1)
    stack.advance("179m")
    assert (stack.received("out"), stack.dead_letters()) == ([], [])
    stack.advance("3m")
    assert stack.received("out") == [[1]]


@over_quota
def test_a_redrive_gives_a_group_its_whole_deadline_again(fanfold_stack, monkeypatch, code):
    stack = fanfold_stack(lambda: join(ff.Count(2), deadline="3h"))
    stack.send("join", 1)
    stack.advance("4h")
    refuse_for_an_hour(stack, monkeypatch, code)
    stack.redrive()
    stack.advance("179m")
    assert stack.dead_letters() == []
    stack.advance("3m")
    [letter] = stack.dead_letters()
    assert letter.error.startswith("DeadlineExceeded")
