"""Run with `pytest stacks/digest`."""

from collections.abc import Callable
from pathlib import Path

import pytest

from fanfold_tools import MemoryStack

PROJECT = Path(__file__).parents[2]
SAMPLES = Path(__file__).parent / "samples"
FEEDS = [f"https://example.com/{name}" for name in ("science-wire.xml", "town-courier.xml")]
Deploy = Callable[..., MemoryStack]


@pytest.fixture(autouse=True)
def sample_feeds(monkeypatch: pytest.MonkeyPatch) -> None:
    """Read each feed from a file, instead of from the web."""

    def download(url: str, seconds: float) -> tuple[bytes, dict[str, str]]:
        return (SAMPLES / url.rpartition("/")[2]).read_bytes(), {"content-type": "text/xml"}

    monkeypatch.setattr("stacks.digest.app.feeds.download", download)


def front_page(stack: MemoryStack) -> str:
    page = stack.client("s3").get_object(Bucket=stack.outputs["site"], Key="index.html")
    return str(page["Body"].read(), "utf-8")


def test_the_digest_is_published_and_mailed_once_a_day(fanfold_stack: Deploy) -> None:
    stack = fanfold_stack(PROJECT, config={"feeds": FEEDS, "email": "reader@example.com"})

    stack.advance("23h")
    assert stack.received("mail") == []
    stack.advance("1h")

    assert stack.handled("feeds.worker") == FEEDS
    assert "Council votes to keep the night ferry" in front_page(stack)
    [mail] = stack.received("mail")
    assert "Moss genome" in mail


@pytest.mark.faults(seeds=5)
def test_each_story_is_listed_once_despite_duplicates_and_crashes(fanfold_stack: Deploy) -> None:
    stack = fanfold_stack(PROJECT, config={"feeds": FEEDS})

    stack.send("feeds", {})
    stack.wait()

    assert stack.dead_letters() == []
    assert front_page(stack).count("Council votes to keep the night ferry") == 1
