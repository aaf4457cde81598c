"""Deploy the digest to your AWS account, run it once, check AWS, and destroy it."""

import json
import shutil
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import boto3
import yaml
from botocore.exceptions import BotoCoreError, ClientError
from smoke_checks import Checks, Finding, report

from fanfold_tools.operations import Clients, OperationError, Operations

HERE = Path(__file__).resolve().parent
# A stack of its own. If one of this name exists, Pulumi refuses to make it, and it is left alone.
STACK = "smoke"
RUN_SECONDS = 600
POLL_SECONDS = 10.0
MOST_PER_FEED = 20
# An article is in one step at a time. These invocations load the list, hand on and join.
BESIDE_ARTICLES = 6


def pulumi(*words: str, capture: bool = False) -> str:
    done = subprocess.run(
        ["pulumi", *words, "--stack", STACK],
        cwd=HERE.parents[1],
        stdout=subprocess.PIPE if capture else None,
        encoding="utf-8",
        check=False,
    )
    if done.returncode:
        raise OperationError(f"`pulumi {' '.join(words[:2])}` failed; its own message is above.")
    return done.stdout


def connect() -> Clients:
    session = boto3.Session()
    if session.get_credentials() is None:
        raise OperationError("No AWS credentials found. Set AWS_PROFILE, or run `aws configure`.")
    if not session.region_name:
        raise OperationError("No AWS region is set. Set AWS_DEFAULT_REGION.")
    clients: Clients = cache(session.client)
    return clients


def free_concurrency(client: Clients) -> int:
    """How many invocations the account can run at once. A new account may have only 10."""
    limits = client("lambda").get_account_settings()["AccountLimit"]
    return int(limits["UnreservedConcurrentExecutions"])


def config_within(concurrency: int, region: str) -> dict[str, str]:
    """It reserves none, and has so few articles that Lambda need not throttle any of them."""
    feeds = yaml.safe_load((HERE / "Pulumi.dev.yaml").read_bytes())["config"]["digest:feeds"]
    per_feed = min(MOST_PER_FEED, (concurrency - BESIDE_ARTICLES) // len(feeds))
    if per_feed < 1:
        raise OperationError(
            f"Lambda has an unreserved concurrency of {concurrency} in {region}, and this needs "
            f"{BESIDE_ARTICLES + len(feeds)}. Ask for more in Service Quotas."
        )
    return {
        "aws:region": region,
        "digest:feeds": json.dumps(feeds),
        "digest:articlesPerFeed": str(per_feed),
        "digest:smoke": "true",
        # The daily schedule would start a second run as soon as it exists.
        "fanfold:defaults": json.dumps({"triggers_enabled": False}),
    }


def configure(config: dict[str, str]) -> None:
    pulumi("config", "set-all", *(f"--plaintext={key}={value}" for key, value in config.items()))


def run_once(client: Clients) -> Checks:
    outputs = json.loads(pulumi("stack", "output", "--json", capture=True))
    operations = Operations(client, "digest", STACK)
    started, chain = time.time(), operations.send("feeds", {})
    print(f"Started the chain {chain}", flush=True)
    deadline = time.monotonic() + RUN_SECONDS
    while not client("s3").list_objects_v2(Bucket=outputs["site"], Prefix="index.html")["KeyCount"]:
        for letter in operations.dead_letters():
            raise OperationError(
                f"Dead letter in {letter.component} ({letter.function}): {letter.error}"
            )
        if time.monotonic() > deadline:
            raise OperationError(f"No page was written in {RUN_SECONDS} seconds.")
        time.sleep(POLL_SECONDS)
    scan = client("dynamodb").scan(TableName=outputs["archive"], ConsistentRead=True, Limit=1)
    if not scan["Count"]:
        raise OperationError("The page has no article: no feed in Pulumi.dev.yaml could be read.")
    print("The page was written, with articles that went through the pipeline.", flush=True)
    return Checks(operations, chain, started)


def destroy() -> None:
    try:
        pulumi("destroy", "--yes")
    except OperationError:
        raise OperationError(
            f"Resources may be left in your account. Run `pulumi destroy --stack {STACK}`."
        ) from None
    pulumi("stack", "rm", "--yes")


def main() -> int:
    failures = (OperationError, BotoCoreError, ClientError, KeyboardInterrupt)
    errors: list[BaseException] = []
    findings: list[Finding] = []
    region = ""
    try:
        if not shutil.which("pulumi"):
            raise OperationError("The Pulumi CLI is not on PATH. `make demo` runs without it.")
        client = connect()
        region, concurrency = client("s3").meta.region_name, free_concurrency(client)
        findings.append(Finding("Lambda's unreserved concurrency", str(concurrency)))
        config = config_within(concurrency, region)
        pulumi("stack", "init", "--no-select")
        try:
            configure(config)
            pulumi("up", "--yes")
            checks = run_once(client)
            findings.append(Finding("The digest deploys and runs", "yes", "yes"))
            print("Checking what fanfold assumes of AWS. This takes some minutes.", flush=True)
            findings.extend(checks.run())
        except failures as error:
            errors.append(error)
        finally:
            destroy()
    except failures as error:
        errors.append(error)
    causes = [str(each) or "interrupted" for each in errors]
    for cause in causes:
        print(f"Error: {cause}", file=sys.stderr)
    print(
        f"\nPlease send this report to fanfold's maintainers.\n\n{report(region, findings, causes)}"
    )
    has_failed = bool(errors) or any(each.differs for each in findings)
    print("\nThe smoke test failed." if has_failed else "\nThe smoke test passed.")
    return int(has_failed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
