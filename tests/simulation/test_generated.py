from random import Random

import pytest

from simulation.generated import EDITED, GENERATED, NESTED, SEEDS_A_PROGRAM
from simulation.generated.model import Model
from simulation.generated.programs import program_of
from simulation.generated.record import Call, Group, Job, Record
from simulation.generated.shapes import SHAPES, Keyed
from simulation.schedule import play
from simulation.script import Violation

PROGRAMS = range(12)


def check(outcome):
    if outcome.violation:
        pytest.fail("\n".join([*outcome.story, outcome.replay_command]), pytrace=False)


@pytest.mark.parametrize("number", PROGRAMS)
def test_no_history_of_a_generated_program_breaks_a_promise(number):
    for seed in (number * SEEDS_A_PROGRAM, number * SEEDS_A_PROGRAM + 1):
        check(play(GENERATED, seed))


@pytest.mark.parametrize("number", range(3))
def test_no_history_of_a_program_with_flows_breaks_a_promise(number):
    for seed in (number * SEEDS_A_PROGRAM, number * SEEDS_A_PROGRAM + 1):
        check(play(NESTED, seed))


def test_a_program_that_is_edited_in_mid_work_breaks_no_promise():
    outcomes = [play(EDITED, seed) for seed in range(3)]
    for outcome in outcomes:
        check(outcome)
    assert any("  deploy " in line for outcome in outcomes for line in outcome.story)


def test_a_refused_job_shares_only_the_calls_that_led_to_its_refusal():
    record = Record(Random(0))
    for component in ("before", "after"):
        record.calls[Call("old chain", f"{component}.worker", "job")] = {component}
    model = Model(record, Job({"text": "job"}, None, "new chain", 0, {"before": "old chain"}))

    assert model.call("before", "worker", "job") == {"before"}
    assert model.call("after", "worker", "job") == set()


def test_a_group_is_judged_by_the_jobs_that_were_sent_before_it_closed():
    record, short = Record(Random(0)), ("chain", Group("id", ("same",), None, (), ()))
    record.jobs = [Job({"text": f"job{sent}"}, "id", "chain", sent) for sent in (0, 2)]
    record.groups["keyed.handler"][short] = 1
    earlier, later = (Model(record, job) for job in record.jobs)

    assert later.gathered("keyed", "same", least=3, most=3) == {"same"}
    assert short not in later.explained
    with pytest.raises(Violation, match="closed with"):
        earlier.gathered("keyed", "same", least=3, most=3)


def test_a_job_that_is_refused_half_way_breaks_no_promise():
    outcome = play(GENERATED, 489)
    check(outcome)
    assert any("ReusedId" in line for line in outcome.story)


def test_those_programs_have_every_shape_with_runs_and_without():
    programs = [program_of(number) for number in PROGRAMS]
    assert {type(shape) for each in programs for shape in each.flow.walk()} >= {*SHAPES, Keyed}
    assert {each.has_runs for each in programs} == {True, False}


def test_a_seed_tells_the_same_story_with_a_trace_and_without():
    assert play(GENERATED, 1).story == play(GENERATED, 1, trace=[]).story
