"""A handler's traceback begins in the handler, in a function's log and on a dead letter."""

import re
from pathlib import Path

import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack, memory_stack
from support import letters, log_lines

APP = Path(__file__).parent / "failing_app"
FRAMES = {
    "work.plain": [("work.py", "plain"), ("work.py", "_inner")],
    "work.awaited": [("work.py", "awaited"), ("work.py", "_inner")],
    "work.generator": [("work.py", "generator"), ("work.py", "_inner")],
    "unloadable.handle": [("unloadable.py", "<module>")],
}


def program():
    for handler in [*FRAMES, "work.hangs"]:
        timeout = 1 if "hangs" in handler else 30
        ff.SprayFanout(name_of(handler), load=f"{APP}/{handler}", retries=0, timeout=timeout)


def name_of(handler):
    return handler.replace(".", "-")


def frames_in(text):
    return re.findall(r'File ".*?([^/"]+)", line \d+, in (\S+)', text)


@pytest.fixture(scope="module")
def logged():
    with local_stack(program) as stack:

        def frames(handler):
            stack.send(name_of(handler), {})
            assert len(letters(stack, name_of(handler))) == 1
            return frames_in("\n".join(log_lines(stack, name_of(handler), "load")))

        yield frames


@pytest.mark.parametrize("handler", FRAMES)
def test_the_log_has_the_users_frames_alone(logged, handler):
    # A module that cannot be imported is tried at start-up, and again for the message.
    assert list(dict.fromkeys(logged(handler))) == FRAMES[handler]


def test_the_log_says_where_a_handler_was_when_its_time_ran_out(logged):
    assert logged("work.hangs")[0] == ("work.py", "hangs")


@pytest.mark.parametrize("handler", FRAMES)
def test_a_letter_in_memory_begins_with_the_users_frames(handler):
    with memory_stack(program) as stack:
        stack.send(name_of(handler), {})
        [letter] = letters(stack)
    assert frames_in(letter.traceback)[: len(FRAMES[handler])] == FRAMES[handler]
