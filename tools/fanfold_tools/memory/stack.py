"""`memory_stack`: run a Pulumi program's flows in this process, on a virtual clock."""

import math
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import json_or_text
from fanfold.contract.durations import Duration, seconds_between
from fanfold.contract.limits import DAY
from fanfold_tools.memory.account import START, Account
from fanfold_tools.memory.blueprint import Blueprint, blueprint_of
from fanfold_tools.memory.client import Client
from fanfold_tools.memory.services.function_urls import serve
from fanfold_tools.memory.updates import State
from fanfold_tools.mock_engine.deployment import DeployError, Resource
from fanfold_tools.mock_engine.project import Program
from fanfold_tools.operations import DeadLetter
from fanfold_tools.testing.answers import Answer, AnsweringStack
from fanfold_tools.testing.http import Request, Response

_LONGEST_ADVANCE = 100 * 365 * DAY


class VirtualCloud(Cloud):
    """AWS and the clock, as a test or a command sees them. While it sleeps, the stack works."""

    def __init__(self, account: Account, region: str) -> None:
        self._account, self._region = account, region
        self.sizes = account.sizes

    def client(self, service: str, region: str | None = "") -> Any:
        return Client(partial(self._account.call, None), service, region or self._region)

    def now(self) -> float:
        return self._account.world.now

    def sleep(self, seconds: float) -> None:
        self._account.world.pass_time(seconds)

    def chance(self) -> float:
        return self._account.world.random.random()

    def token(self) -> str:
        return self._account.world.token()


class MemoryStack(AnsweringStack):
    def __init__(self, account: Account, blueprint: Blueprint) -> None:
        self.account, self.deployment, self.region = account, blueprint.deployment, blueprint.region
        if any(_name(each) == _name(blueprint) for each in account.blueprints):
            raise DeployError(f"{_name(blueprint)} is already deployed. Give another stack name.")
        cloud = VirtualCloud(account, self.region)
        super().__init__(cloud.client, self.deployment.project, self.deployment.stack, cloud)
        self._blueprint, self._state = blueprint, State(account, blueprint.deployment)
        account.deploy(blueprint)
        self._join(account.stacks)

    def deploy(
        self, program: Program, *, config: Mapping[str, Any] | None = None, stack: str = "dev"
    ) -> Self:
        blueprint = blueprint_of(program, config, stack, self.account.blueprints)
        return type(self)(self.account, blueprint)

    def update(self, program: Program, *, config: Mapping[str, Any] | None = None) -> None:
        """Deploy a changed program over this one, with its work in flight, as `pulumi up` would.

        It raises what the preview would, and has then changed nothing.

        :param config: All of the config, and not only what has changed.
        """
        for _ in self.updating(program, config=config):
            pass

    def updating(
        self, program: Program, *, config: Mapping[str, Any] | None = None
    ) -> Iterator[Resource]:
        """The same, but give each resource once it is changed, so that the update can stop."""
        for resource in self._state.steps(
            self._state.preview(program, config), self.account.world.random
        ):
            self._take_state()
            yield resource
        self._take_state()

    @property
    def replaced(self) -> list[Resource]:
        """What an update that stopped has given a successor, and has yet to delete."""
        return self._state.replaced

    def _take_state(self) -> None:
        self.deployment, blueprints = self._state.deployment, self.account.blueprints
        place = blueprints.index(self._blueprint)
        blueprints[place] = self._blueprint = Blueprint(self.deployment)
        self.forget_manifests()

    @property
    def now(self) -> datetime:
        """The time on the virtual clock."""
        return datetime.fromtimestamp(self.account.world.now, UTC)

    def wait(self, timeout: float = 60) -> None:
        """Return once no work is left. Back-offs pass on the virtual clock, but no timer fires.

        :param timeout: In seconds of this process's CPU time, so a breakpoint uses none of it.
        """
        world = self.account.world
        with self._at_most(timeout):
            world.settle()
            # Timers are set to whole seconds, and `advance` must reach one that has just been set.
            world.pass_time(math.ceil(world.now) - world.now, timers=False)

    def advance(self, duration: Duration, *, wait: bool = True, timeout: float = 60) -> None:
        """Let so much time pass, in which delays, windows, deadlines and schedules fire.

        :param wait: Whether to go on until the work that is under way by then has ended.
        """
        seconds = seconds_between("The time to advance", duration, 0, _LONGEST_ADVANCE)
        world = self.account.world
        with self._at_most(timeout):
            world.pass_time(math.ceil(world.now + seconds) - world.now)
        if wait:
            self.wait(timeout)

    def calls(self) -> Counter[str]:
        return Counter(self.account.calls)

    def fire_schedules(self) -> int:
        schedules = self._blueprint.of_kind("scheduler:Schedule")
        return sum(self.account.scheduler.fire(each["arn"]) for each in schedules)

    def dead_letters(self, *arguments: Any, **filters: Any) -> list[DeadLetter]:
        """As for any stack, and each has the `traceback` of its handler's last error."""
        letters = super().dead_letters(*arguments, **filters)
        for letter in letters:
            if error := self.account.errors.get((letter.where, letter.id)):
                letter.traceback = "".join(error.format())
        return letters

    def _supply(self, name: str, answer: Answer) -> None:
        self.account.lambda_.answers[name] = answer

    def _handled(self, function: Resource) -> list[Any]:
        return [pickle.loads(each) for each in self.account.handled[function.outputs["arn"]]]

    def _received(self, destination: Resource) -> list[Any]:
        return [json_or_text(body) for body in self.account.arrivals[destination.outputs["arn"]]]

    def _request(self, url: Resource, request: Request) -> Response:
        return serve(self.account, url.outputs, request)

    @contextmanager
    def _at_most(self, cpu_seconds: float) -> Iterator[None]:
        world, before = self.account.world, self.account.lambda_.invocations.copy()
        world.most_cpu_seconds = cpu_seconds
        try:
            yield
        except TimeoutError:
            busiest = (self.account.lambda_.invocations - before).most_common(3)
            counts = "; ".join(f"{name} ran {count:,} times" for name, count in busiest)
            raise TimeoutError(f"Still busy after {cpu_seconds:g} s: {counts}.") from None
        finally:
            world.most_cpu_seconds = math.inf


def _name(blueprint: Blueprint) -> str:
    return f"{blueprint.deployment.project}/{blueprint.deployment.stack}"


@contextmanager
def memory_stack(
    program: Program | list[Program],
    *,
    config: Mapping[str, Any] | None = None,
    stack: str = "dev",
    faults: int | None = None,
    start: datetime = START,
) -> Iterator[MemoryStack]:
    """Deploy a function, project folder or .py file into memory, until the block ends.

    Given a list, deploy each in order, and give the last.

    :param faults: A seed. It adds duplicates, reordering and crashes, the same ones each time.
    :param start: The time on the virtual clock at first.
    """
    programs = program if isinstance(program, list) else [program]
    if not programs:
        raise ValueError("memory_stack needs at least one program.")
    if faults is not None and type(faults) is not int:
        raise TypeError(f"faults is {faults!r}, but must be a seed: a whole number, such as 1.")
    account = Account(faults or 0, start)
    if faults is not None:
        account.faults.use_everyday_faults()
    with closing(account.world):
        for each in programs:
            last = MemoryStack(account, blueprint_of(each, config, stack, account.blueprints))
        try:
            yield last
        except BaseException as error:
            if faults is not None:
                error.add_note(_replay_hint(account, faults))
            raise


def _replay_hint(account: Account, seed: int) -> str:
    injected = ", ".join(f"{kind}: {n}" for kind, n in sorted(account.faults.injected.items()))
    return (
        f"This happened under injected faults ({injected or 'reordering alone'}). "
        f"memory_stack(…, faults={seed}) replays them."
    )
