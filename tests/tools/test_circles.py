"""A component that listens to a fan-out's topic may send more work back to that fan-out."""

from pathlib import Path

import pytest

import pulumi_fanfold as ff
from fanfold_tools.cost.estimate import estimate
from fanfold_tools.operations import OperationError
from support import work


def program():
    pages = ff.SprayFanout("pages")
    ff.BufferedWorker("links", work("same"), triggers=[ff.Topic(pages.topic)], to=pages)


def test_the_graph_draws_it(operate):
    operate(program)[0]("graph", "--aws", "-o", "circle.svg")
    assert all(f">{name}<" in Path("circle.svg").read_text() for name in ("links", "pages--topic"))


def test_cost_says_that_its_made_up_run_would_never_end(operate):
    with pytest.raises(OperationError, match="links sends work back to pages"):
        estimate(operate(program)[1].deployment, 10)
