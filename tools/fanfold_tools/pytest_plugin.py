"""The `fanfold_stack` fixture and the `faults` marker.

pytest loads this in every run of every project, so it imports nothing of fanfold's until needed.
"""

import shlex
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from fanfold_tools.memory.stack import MemoryStack

_SEED = "fanfold_faults"
_DEFAULT_SEEDS = 20


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fanfold")
    group.addoption(
        "--fault-seeds", type=int, metavar="N", help="run each test marked `faults` with N seeds"
    )
    group.addoption(
        "--fault-seed", type=int, metavar="SEED", help="run each such test with this seed alone"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"faults(seeds={_DEFAULT_SEEDS}): repeat the test, with other duplicates, reordering and "
        "crashes in its fanfold_stack each time",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("faults")
    if marker is None or _SEED not in metafunc.fixturenames:  # it may be another plugin's marker
        return
    count, only = map(metafunc.config.getoption, ("fault_seeds", "fault_seed"))
    count = _seeds_asked_for(*marker.args, **marker.kwargs) if count is None else count
    if type(count) is not int or count < 1:
        pytest.fail(f"The number of fault seeds is {count!r}, but must be 1 or more.", False)
    seeds = range(count) if only is None else [only]
    metafunc.parametrize(_SEED, seeds, ids=[f"faults={seed}" for seed in seeds], indirect=True)


def _seeds_asked_for(seeds: int = _DEFAULT_SEEDS) -> int:
    return seeds


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    seed = item.callspec.params.get(_SEED) if hasattr(item, "callspec") else None
    if report.failed and seed is not None:
        command = f"pytest {shlex.quote(item.nodeid)} --fault-seed={seed}"
        report.sections.append(("fanfold", f"To replay the same faults: {command}"))
    return report


@pytest.fixture
def fanfold_faults(request: pytest.FixtureRequest) -> int | None:
    """This run's seed in a test that is marked `faults`, and None in any other."""
    return getattr(request, "param", None)


@pytest.fixture
def fanfold_stack(fanfold_faults: int | None) -> Iterator[Callable[..., "MemoryStack"]]:
    """Call it as you would `memory_stack`. The stack that it gives lasts until the test ends."""
    from fanfold_tools.memory.stack import memory_stack

    with ExitStack() as stacks:

        def deploy(program: Any, **options: Any) -> "MemoryStack":
            options.setdefault("faults", fanfold_faults)
            return stacks.enter_context(memory_stack(program, **options))

        yield deploy
