"""Deploy the digest to your AWS account, run it once, and destroy it."""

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

from fanfold_tools.operations import Clients, OperationError, Operations

HERE = Path(__file__).resolve().parent
# A stack of its own. If one of this name exists, Pulumi refuses to make it, and it is left alone.
STACK = "smoke"
RUN_SECONDS = 600
POLL_SECONDS = 10.0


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


def configure(region: str) -> None:
    dev = yaml.safe_load((HERE / "Pulumi.dev.yaml").read_bytes())["config"]
    config = {
        "aws:region": region,
        "digest:feeds": json.dumps(dev["digest:feeds"]),
        # The daily schedule would start a second run as soon as it exists.
        "fanfold:defaults": json.dumps({"triggers_enabled": False}),
    }
    pulumi("config", "set-all", *(f"--plaintext={key}={value}" for key, value in config.items()))


def run_once(client: Clients) -> None:
    outputs = json.loads(pulumi("stack", "output", "--json", capture=True))
    operations = Operations(client, "digest", STACK)
    print(f"Started the chain {operations.send('feeds', {})}", flush=True)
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
    try:
        if not shutil.which("pulumi"):
            raise OperationError("The Pulumi CLI is not on PATH. `make demo` runs without it.")
        client = connect()
        pulumi("stack", "init", "--no-select")
        try:
            configure(client("s3").meta.region_name)
            pulumi("up", "--yes")
            run_once(client)
        except failures as error:
            errors.append(error)
        finally:
            destroy()
    except failures as error:
        errors.append(error)
    for each in errors:
        print(f"Error: {str(each) or 'interrupted'}", file=sys.stderr)
    print("The smoke test failed." if errors else "The smoke test passed.")
    return 1 if errors else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
