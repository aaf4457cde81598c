"""A pytest plugin that orders the files so that no core is idle, in the middle or at the end.

A file runs in one worker, since its tests share their stacks.
"""

from collections import Counter
from fnmatch import fnmatch

import pytest

# These are long for their number of tests, and most of them wait for timers in a local stack.
LONG = """tests/simulation/test_simulation.py tests/tools/test_story.py tests/promises/* tests/e2e/*
    tests/cost/* tests/test_*.py tests/console/test_browser.py *_locally.py tests/digest/*
    tests/release/* tests/deploy_check/* tests/tools/* tests/local_stack/* tests/sharing/*
    tests/jobs/* stacks/*""".split()  # noqa: SIM905
# By this share of the other files, each long file has begun.
LAST_START = 0.9


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Spread the long files among the others, which keep the cores busy while those wait."""

    def file_of(item):
        return item.nodeid.partition("::")[0]

    def rank(file):
        return next((n for n, each in enumerate(LONG) if fnmatch(file, each)), len(LONG))

    tests = Counter(map(file_of, items))
    files = sorted(tests, key=lambda file: (rank(file), -tests[file], file))
    long = [file for file in files if rank(file) < len(LONG)]
    others = files[len(long) :]
    places = {file: LAST_START * n / len(long) for n, file in enumerate(long)}
    places |= {file: (n + 0.5) / len(others) for n, file in enumerate(others)}
    items.sort(key=lambda item: (places[file_of(item)], file_of(item)))
