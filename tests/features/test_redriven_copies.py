"""Duplicates leave copies of one dead letter, and a redrive sends only one of them."""

import pytest

import pulumi_fanfold as ff
from features.operating import Breakable
from features.places import HANDLER


def worker():
    ff.BufferedWorker("it", HANDLER, retries=0)


@pytest.mark.parametrize(
    ("second", "given", "handled"),
    [(1, "a", [1]), (1, "b", [1, 1]), (2, "a", [1, 2])],
    ids=["a copy", "another id", "another payload"],
)
def test_only_exact_copies_are_sent_once(operate, second, given, handled):
    work = Breakable(1, 2)
    stack = operate(worker, work)
    stack.send("it", 1, id="a")
    stack.send("it", second, id=given)
    stack.wait()
    work.broken.clear()

    assert stack.redrive() == 2
    stack.wait()

    assert sorted(stack.handled("it.worker")) == handled
    assert stack.dead_letters() == []
