"""What Pulumi's language host is given to print when a program fails.

It prints only the text of a `RunError`, and a traceback for anything else.
"""

import asyncio
import contextvars
import json
import sys

import pulumi
import pulumi_aws as aws
import pytest
from pulumi.runtime.stack import run_in_stack

import pulumi_fanfold as ff
from deploy_check.programs import SAME
from fanfold_tools.mock_engine.deployment import DEFAULT_REGION, Resource
from fanfold_tools.mock_engine.lookups import answer
from fanfold_tools.mock_engine.naming import invent

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


class Mocks(pulumi.runtime.Mocks):
    def __init__(self):
        self.types = []

    def new_resource(self, args):
        self.types.append(args.typ)
        outputs = invent(Resource(urn=args.name, type=args.typ, name=args.name, inputs=args.inputs))
        return outputs["id"], outputs

    def call(self, args):
        return answer(args.token, args.args, DEFAULT_REGION)


def failure_of(program, mocks=None, **config):
    """Unlike `mock_program`, this leaves it to Pulumi's SDK to choose which error is reported."""
    config["advanced"] = {"build_for": "none"}

    async def run():
        pulumi.runtime.settings.reset_options(root_directory=".")
        pulumi.runtime.set_mocks(mocks or Mocks(), preview=False)
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_all_config(
            {f"fanfold:{k}": json.dumps(v) for k, v in config.items()}, []
        )
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        try:
            await run_in_stack(program)
        except (Exception, SystemExit) as error:
            return error

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(run(), context=contextvars.Context())


@pytest.mark.parametrize("error", [KeyError("the user's own"), ValueError("the user's own")])
def test_a_programs_own_exception_is_reported_and_not_the_override_that_it_never_reached(error):
    def program():
        ff.BufferedWorker("early", SAME)
        raise error

    mocks = Mocks()
    assert failure_of(program, mocks, overrides={"late": {"memory": 512}}, dashboard=True) is error
    assert not [each for each in mocks.types if each.endswith("Dashboard")]


@pytest.mark.skipif(not hasattr(pulumi, "run"), reason="An older SDK stops at once on sys.exit.")
def test_a_program_that_exits_with_success_has_its_overrides_checked():
    def program():
        ff.BufferedWorker("early", SAME)
        sys.exit(0)

    assert "overrides names 'late'" in str(failure_of(program, overrides={"late": {}}))


def test_a_program_that_runs_while_an_error_is_handled_has_its_overrides_checked():
    try:
        raise KeyError("of the caller's")
    except KeyError:
        error = failure_of(
            lambda: ff.BufferedWorker("early", SAME) and None, overrides={"late": {}}
        )
    assert "overrides names 'late'" in str(error)


def worker(**options):
    ff.BufferedWorker("w", SAME, **options)


def late(value):
    return aws.sqs.Queue("first").arn.apply(lambda _: value)


MISTAKES = {
    "memory is 1": (lambda: worker(memory=1), {}),
    "fanfold:defaults.memory is 1": (worker, {"defaults": {"memory": 1}}),
    "fanfold:overrides names 'x'": (worker, {"overrides": {"x": {}}}),
    "needs a topic in us-east-1": (
        worker,
        {"alarms": {"topic": "arn:aws:sns:eu-west-1:123456789012:a"}},
    ),
    "not a component's ref": (lambda: worker(to=ff.Remote(late("x"))), {}),
    "Lambda holds 4,096": (
        lambda: ff.BufferedWorker("w", ff.Handler(SAME, env={"BIG": late("x" * 5000)})) and None,
        {},
    ),
    "to= takes a component": (lambda: worker(to=1), {}),
    "nowhere": (lambda: ff.Handler("nowhere/a.b"), {}),
    "keep is 'soon'": (lambda: ff.Runs("r", keep="soon"), {}),
    "is no timezone": (lambda: ff.Schedule("rate(1 day)", timezone="Mars"), {}),
    "ff.read() takes": (lambda: ff.read("bucket"), {}),
}


@pytest.mark.parametrize("said", MISTAKES)
def test_a_mistake_is_reported_with_no_traceback(said):
    program, config = MISTAKES[said]
    error = failure_of(program, **config)

    assert isinstance(error, pulumi.RunError)
    assert said in str(error)
    assert "While processing" not in str(error)


def test_a_mistake_in_an_argument_keeps_its_type_and_names_the_programs_line():
    line = worker.__code__.co_firstlineno + 1
    error = failure_of(lambda: worker(memory=1))

    assert isinstance(error, ValueError)
    assert str(error).endswith(f"\n  at test_mistakes.py, line {line}")


def test_an_error_that_no_check_raised_keeps_its_traceback():
    def refuse(_):
        raise ValueError("the user's own")

    theirs = failure_of(lambda: worker(opts=pulumi.ResourceOptions(transformations=[refuse])))
    unforeseen = failure_of(lambda: ff.Handler(SAME, env=1))

    assert (type(theirs), type(unforeseen)) == (ValueError, TypeError)
