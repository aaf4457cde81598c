"""Another team's flow as a step, and answers that nobody asked for."""

import json

import pulumi
import pytest

import pulumi_fanfold as ff
from fanfold.contract.formats import encode
from fanfold.contract.message import Message
from fanfold.contract.tasks import Answer
from fanfold_tools import local_stack
from flows.support import caller, out, places, work, worker

LARGE = "x" * 300_000


def theirs():
    pulumi.export("line", ff.ComposablePipeline("first", {"pass": work("same")}, to=worker()).ref)
    pulumi.export("list", ff.SprayFanout("list", work("items"), to=ff.Reducer("all", ff.All())).ref)


def ours():
    team = pulumi.StackReference("theirs/dev")
    line, listing = (ff.Remote(team.require_output(name)) for name in ("line", "list"))
    jobs = ff.Runs("jobs")
    caller(line, to=jobs)
    ff.ComposablePipeline("near", {"flow": worker("own")}, to=jobs)
    ff.ComposablePipeline("catching", {"flow": line}, on_error=work("fall_back"), to=out())
    steps = {"flow": listing, "read": work("gather")}
    ff.ComposablePipeline("listing", steps, to=ff.Runs("lists"))
    ask = ff.Callback("ask", match_by="key")
    ff.ComposablePipeline("asking", {"flow": ask}, to=jobs)
    answer = ff.Handler(work("answer"), env={"ASK": ask.ref}, grants=[ff.write(ask)])
    ff.ComposablePipeline("answering", {"answer": answer}, to=ff.Runs("answers"))


@pytest.fixture(scope="module")
def teams():
    with local_stack(theirs) as first:
        yield first.deploy(ours)


def run_of(stack, name, runs, payload):
    chain = stack.send(name, payload)
    stack.wait(timeout=120)
    return stack.get_run(runs, chain)


def test_with_iam_a_large_result_comes_back_from_another_stack(teams):
    run = run_of(teams, "main", "jobs", {"padding": LARGE})

    assert run.result == {"padding": LARGE, "trail": ["main.before", "inner.worker", "main.after"]}


def test_with_iam_a_reduced_events_members_come_back(teams):
    assert run_of(teams, "listing", "lists", {"items": [LARGE, 2]}).result["members"] == [LARGE, 2]


def test_with_iam_a_drop_a_letter_and_a_failure_reach_the_caller(teams):
    assert run_of(teams, "main", "jobs", {"drop": "inner.worker"}).state == "dropped"
    assert run_of(teams, "main", "jobs", {"fail": "inner.worker"}).state == "failed"
    teams.send("catching", {"fail": "inner.worker"})
    teams.wait(timeout=120)

    assert [each["report"]["step"] for each in teams.received("out")] == ["flow"]
    assert places(teams) == ["inner.worker"]


def test_in_another_stack_a_cancellation_takes_effect_on_the_return(deploy):
    def slow():
        pulumi.export("line", ff.Delay("wait", "1h", to=worker()).ref)

    def calling():
        caller(ff.Remote(pulumi.StackReference("slow/dev").require_output("line")), to=ff.Runs("r"))

    stack = deploy(slow).deploy(calling)
    chain = stack.send("main", {})
    stack.advance("1m")
    stack.cancel("r", chain)
    stack.advance("2h")

    assert (len(stack.handled("inner.worker")), stack.handled("main.after")) == (1, [])
    assert stack.dead_letters() == []


@pytest.mark.parametrize("ending", [out, lambda: ff.Reducer("ten", ff.Count(10))])
def test_a_flow_that_no_longer_gives_a_result_keeps_the_message(deploy, ending):
    def team(to=lambda: None):
        pulumi.export("line", worker(to=to()).ref)

    first = deploy(team)
    stack = first.deploy(lambda: caller(ff.Remote(first.outputs["line"]), to=ff.Runs("jobs")))
    first.update(lambda: team(ending))
    chain = stack.send("main", {})
    stack.wait()

    [letter] = stack.dead_letters()
    assert "no longer ends in a component" in letter.error
    assert stack.get_run("jobs", chain).state == "failed"


class Answering:
    """A flow that is out to do more than answer."""

    def __init__(self, stack, start="main"):
        self.stack = stack
        self.chain = stack.send(start, {"fail": "inner.worker"})
        stack.wait()
        self.address = stack.dead_letters()[0].messages[0].return_to

    def post(self, body):
        self.stack.client("sqs").send_message(QueueUrl=self.address.url, MessageBody=body)
        self.stack.wait()

    def answer(self, value, token=None, source="mine", **envelope):
        answer = Answer(token or self.address.token, f"request {value}", source, "returned")
        self.post(encode(Message("other", "id", answer, **envelope), json.dumps(value)))

    def late(self):
        return [each.payload for each in self.stack.dead_letters("main") if each.is_late]


def test_an_answer_decides_the_result_and_nothing_else(deploy):
    flow = Answering(deploy(lambda: caller(worker())))
    flow.answer({"_compose": ["before"]}, route=("before", "before"), completed=("x",))

    assert flow.stack.received("out") == [{"_compose": ["before"], "trail": ["main.after"]}]


def test_an_answer_that_no_visit_waits_for_starts_nothing_and_is_kept(deploy):
    flow = Answering(deploy(lambda: caller(worker())))
    flow.answer({"n": 1}, token=flow.address.token[:32] + "0" * 32)
    flow.post('{"n": 2}')
    flow.post(encode(Message("c", "i", route=("after",)), '{"n": 3}'))
    assert flow.stack.received("out") == []

    flow.answer({"n": 4})
    flow.answer({"n": 4})
    flow.answer({"n": 5})  # the same message of the flow, handled twice
    flow.answer({"n": 6}, source="another")
    assert [each["n"] for each in flow.stack.received("out")] == [4]
    assert sorted(each["n"] for each in flow.late()) == [1, 2, 3, 6]


@pytest.fixture(params=["main", "outer"])
def with_a_late_result(request, deploy):
    """A run that has failed after its flow answered twice. Its caller may itself be in a flow."""

    def program():
        if request.param == "main":
            caller(worker(), to=ff.Runs("jobs"))
        else:
            inner = ff.ComposablePipeline("main", {"flow": worker(), "after": work("mark")})
            ff.ComposablePipeline("outer", {"main": inner}, to=ff.Runs("jobs"))

    flow = Answering(stack := deploy(program), request.param)
    flow.answer({"fail": "main.after"})
    flow.answer({"n": 2}, source="another")
    assert flow.late() == [{"n": 2}]
    return stack, flow.chain


def test_a_cancellation_clears_the_runs_late_results(with_a_late_result):
    stack, chain = with_a_late_result
    stack.cancel("jobs", chain)
    stack.advance("1h")
    assert places(stack) == []


def test_dropping_a_late_result_leaves_its_run_as_it_was(with_a_late_result, tmp_path):
    stack, chain = with_a_late_result
    before = stack.get_run("jobs", chain)
    stack.cli("dlq", "drop", "--function", "unmatched", "--yes", "--save", tmp_path / "copy")
    stack.wait()
    assert places(stack) == ["inner.worker", "main.after"]
    assert stack.get_run("jobs", chain) == before


def test_with_iam_a_cancellation_reaches_a_flow_of_the_same_stack(teams):
    chain = teams.send("near", {"fail": "own.worker"})
    teams.wait()
    teams.cancel("jobs", chain)
    teams.redrive("own")
    teams.wait()

    assert teams.dead_letters("own") == []


def test_with_iam_resume_knows_of_a_cancellation_with_no_grant_on_the_runs(teams):
    chains = {key: teams.send("asking", {"key": key}) for key in ("cancelled", "live")}
    teams.wait()
    teams.cancel("jobs", chains["cancelled"])

    answers = [run_of(teams, "answering", "answers", {"key": key}).result for key in chains]
    assert answers == [{"has_won": False}, {"has_won": True}]
    assert teams.get_run("jobs", chains["live"]).result["result"] == "yes"
