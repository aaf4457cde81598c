"""`make smoke`, with a stand-in for the Pulumi CLI and a local stack in place of AWS."""

import importlib.util
import json
import sys
from pathlib import Path

import boto3
import pytest
from botocore.stub import Stubber

from fanfold_tools import local_stack
from fanfold_tools.mock_engine.mocks import mock_program

ROOT = Path(__file__).parents[2]
CLI = """#!{python}
import pathlib, sys
here, words = pathlib.Path(__file__).parent, " ".join(sys.argv[1:])
with open(here / "calls", "a") as calls:
    print(words, file=calls)
if words.startswith("stack output"):
    print((here / "outputs").read_text())
sys.exit(any(words.startswith(each) for each in (here / "failing").read_text().splitlines()))
"""
WHOLE = ["stack init", "config set-all", "up --yes", "stack output", "destroy --yes", "stack rm"]


def load(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "stacks" / "digest" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def stack():
    demo = load("demo")
    with demo.feed_urls(demo.HERE / "samples") as urls:
        config = {
            "digest:feeds": urls[-1:],
            "digest:smoke": True,
            "fanfold:defaults": {"retries": 0},
        }
        with local_stack(ROOT, stack="smoke", config=config) as stack:
            yield stack


@pytest.fixture
def smoke(tmp_path, monkeypatch):
    (tmp_path / "pulumi").write_text(CLI.format(python=sys.executable))
    (tmp_path / "pulumi").chmod(0o755)
    for name in ("calls", "failing"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "smoke_checks", checks := load("smoke_checks"))
    checks.POLL_SECONDS, checks.PATIENCE_SECONDS = 0.02, 30
    smoke = load("smoke")
    smoke.POLL_SECONDS = 0.2
    smoke.free_concurrency = lambda client: 10
    return smoke


@pytest.fixture
def deployed(smoke, stack, tmp_path):
    (tmp_path / "outputs").write_text(json.dumps(stack.outputs))
    smoke.connect = lambda: stack.client


def commands(folder):
    calls = (folder / "calls").read_text().splitlines()
    assert all(call.endswith("--stack smoke") for call in calls)
    return [" ".join(call.split()[:2]) for call in calls]


def test_it_deploys_runs_once_and_destroys(smoke, deployed, stack, tmp_path, capsys):
    assert smoke.main() == 0

    report = capsys.readouterr().out
    assert "ok      EventBridge gives the key 'a b+c.txt' as: a b+c.txt" in report
    assert "ok      A handler that overruns is dead-lettered with" in report
    assert report.count("\nok ") == 13 and report.count("\nfigure ") == 3
    client = stack.client
    left = [
        client("s3").list_buckets(),
        client("sqs").list_queues(),
        client("sns").list_topics(),
        client("events").list_rules(),
        client("events").list_event_buses(),
    ]
    assert "fanfold-smoke-" not in str(left)
    assert commands(tmp_path) == WHOLE
    page = stack.client("s3").get_object(Bucket=stack.outputs["site"], Key="index.html")
    assert b"Town Courier" in page["Body"].read()


def test_a_service_that_differs_fails_it_and_the_report_names_no_account(
    smoke, deployed, tmp_path, capsys
):
    def keys(self):
        yield smoke.Finding("The key is", "a+b", "a b")
        raise smoke.OperationError("arn:aws:iam::123456789012:user/ann of 123456789012 may not")

    for name in "logs", "buses", "attributes", "counts", "timeouts", "pausing":
        setattr(smoke.Checks, name, lambda self: iter(()))
    smoke.Checks.keys = keys

    assert smoke.main() == 1

    report = capsys.readouterr().out
    assert "DIFFERS The key is: a+b (fanfold assumes: a b)" in report
    assert "The check of keys: failed: <hidden> of <hidden> may not" in report
    assert commands(tmp_path) == WHOLE


def test_it_destroys_after_a_dead_letter(smoke, deployed, stack, tmp_path, capsys):
    stack.wait(timeout=120)
    s3 = stack.client("s3")
    s3.delete_object(Bucket=stack.outputs["site"], Key="index.html")
    [feeds] = [r.outputs for r in stack.resources if r.name == "feed-list"]
    place = {"Bucket": feeds["bucket"], "Key": feeds["key"]}
    s3.put_object(**place, Body=b"not JSON")
    try:
        assert smoke.main() == 1
    finally:
        s3.put_object(**place, Body=feeds["content"].encode())

    assert commands(tmp_path) == WHOLE
    assert "Dead letter in feeds (load): JSONDecodeError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("failing", "expected", "said"),
    [
        ("stack init", WHOLE[:1], "`pulumi stack init` failed"),
        ("up", [*WHOLE[:3], *WHOLE[-2:]], "`pulumi up --yes` failed"),
        ("up\ndestroy", [*WHOLE[:3], "destroy --yes"], "Run `pulumi destroy --stack smoke`"),
    ],
)
def test_it_destroys_only_a_stack_that_it_made(smoke, tmp_path, capsys, failing, expected, said):
    (tmp_path / "failing").write_text(failing)

    assert smoke.main() == 1
    assert commands(tmp_path) == expected
    assert said in capsys.readouterr().err


def test_it_destroys_after_ctrl_c(smoke, tmp_path):
    def interrupt(client):
        raise KeyboardInterrupt

    smoke.run_once = interrupt
    assert smoke.main() == 1
    assert commands(tmp_path)[-2:] == WHOLE[-2:]


def reserved(run):
    return [f.name for f in run.of_type("Function") if "reservedConcurrentExecutions" in f.inputs]


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_the_manuals_first_deploy_reserves_no_concurrency(name):
    assert reserved(mock_program(ROOT, stack=name)) == []


@pytest.mark.parametrize(("free", "per_feed"), [(10, "2"), (1000, "20")])
def test_it_reads_the_accounts_quota_and_stays_within_it(smoke, free, per_feed):
    functions = boto3.client("lambda", endpoint_url="http://127.0.0.1:1")
    limits = {"ConcurrentExecutions": 1000, "UnreservedConcurrentExecutions": free}
    with Stubber(functions) as stubbed:
        stubbed.add_response("get_account_settings", {"AccountLimit": limits})
        found = load("smoke").free_concurrency(lambda _: functions)
    config = smoke.config_within(found, "eu-west-1")
    run = mock_program(ROOT, config, stack="smoke")

    [fetch] = [each for each in run.of_type("Function") if each.name == "feeds--worker"]
    assert fetch.inputs["environment"]["variables"]["PER_FEED"] == per_feed
    assert reserved(run) == []


def test_with_too_little_concurrency_it_says_so_and_makes_nothing(smoke, tmp_path, capsys):
    smoke.free_concurrency = lambda client: 5

    assert smoke.main() == 1
    assert (
        "an unreserved concurrency of 5 in us-east-1, and this needs 8" in capsys.readouterr().err
    )
    assert commands(tmp_path) == []


def test_without_the_cli_it_says_so(smoke, tmp_path, capsys):
    (tmp_path / "pulumi").unlink()

    assert smoke.main() == 1
    assert "The Pulumi CLI is not on PATH" in capsys.readouterr().err


def test_without_credentials_it_says_so_and_makes_nothing(smoke, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    assert smoke.main() == 1
    assert "No AWS credentials found" in capsys.readouterr().err
    assert commands(tmp_path) == []
