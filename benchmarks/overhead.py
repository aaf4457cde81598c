"""The runtime's own time: the real zip in a fresh interpreter, cold and warm."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rig
from report import Goal, table

from app.work import item
from fanfold.contract.codec import dumps
from fanfold.contract.formats import encode
from fanfold.contract.message import Message, Scope
from fanfold_tools import local_stack
from fanfold_tools.local import ACCOUNT
from fanfold_tools.local.connection import SECRET
from fanfold_tools.local.stack import LocalStack
from fanfold_tools.operations.topology import exits

COLD_PAIRS, BATCH = 31, 10


def overhead() -> Iterator[Goal]:
    def program() -> None:
        rig.fan_out("spray", None)
        rig.pipeline("chain", 2)

    rows, ratios, warms = [], [], []
    with local_stack(program) as stack, tempfile.TemporaryDirectory() as folder:
        for label, name, messages, case in _cases(stack):
            environment = _unpack(stack, name, case, Path(folder, name))
            path = Path(folder, name, "case.json")
            pairs = [
                [_seconds(mode, path, environment) for mode in ("cold", "bare")]
                for _ in range(COLD_PAIRS)
            ]
            cold, bare = (statistics.median(each) * 1000 for each in zip(*pairs, strict=True))
            warm = _seconds("warm", path, environment) * 1000 / messages
            # The two runs of a pair meet the same load on the machine.
            ratios.append(statistics.median(ours / theirs for ours, theirs in pairs))
            warms.append(warm)
            rows.append([label, f"{cold:.0f}", f"{bare:.0f}", f"{ratios[-1]:.3f}", f"{warm:.3f}"])
    table(
        "The runtime's own CPU time",
        ["", "cold start, ms", "a bare handler's, ms", "ratio", "warm, ms per message"],
        rows,
    )
    yield Goal("Cold start, times a bare handler's", max(ratios), "{:.3f}", 1.05)
    yield Goal("Warm overhead per message", max(warms), "{:.2f} ms", 1, 0.2)


def _cases(stack: LocalStack) -> Iterator[tuple[str, str, int, dict[str, Any]]]:
    """Each has an event, and the one call that a bare handler would make for it."""
    first, second = (stack.manifest("chain").functions[f"step{n}"].name for n in range(2))
    message = Message("c" * 32, "i" * 32)
    request = {"FunctionName": second, "InvocationType": "Event", "Payload": dumps(item(0))}
    event = json.loads(encode(message, dumps(item(0))))
    yield "a pipeline's step", first, 1, {"event": event, "call": ["lambda", "invoke", request]}

    spray = stack.manifest("spray")
    records = [
        {
            "messageId": str(number),
            "receiptHandle": str(number),
            "body": encode(
                # The group never fills, so that the emulator has little to do meanwhile.
                message._replace(scopes=(Scope("g" * 32, number, 1_000_000),)),
                dumps(item(number)),
            ),
            "attributes": {
                "SentTimestamp": str(int(time.time() * 1000)),
                "ApproximateReceiveCount": "1",
            },
            "eventSourceARN": spray.homes["worker"].arn,
        }
        for number in range(BATCH)
    ]
    row = {"pk": {"S": "bare"}, "sk": {"S": "bare"}}
    [(_, join)] = exits(spray)
    call = ["dynamodb", "put_item", {"TableName": join.target.table, "Item": row}]
    case = {"event": {"Records": records}, "call": call}
    yield "a worker, into an `All`", spray.functions["worker"].name, BATCH, case


def _unpack(stack: LocalStack, name: str, case: dict[str, Any], folder: Path) -> dict[str, str]:
    """Lay out the function's code and its case, and give its environment."""
    [function] = [
        each.inputs
        for each in stack.resources
        if each.type.endswith(":Function") and each.inputs["name"] == name
    ]
    with zipfile.ZipFile(function["code"].path) as code:
        code.extractall(folder)
    (folder / "case.json").write_text(json.dumps(case | {"code": str(folder)}))
    return {
        **function["environment"]["variables"],
        "AWS_ACCESS_KEY_ID": ACCOUNT,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": stack.endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def _seconds(mode: str, case: Path, environment: dict[str, str]) -> float:
    # -B, because Lambda's code folder is read-only: what the zip leaves uncompiled stays so.
    command = [sys.executable, "-B", "-P", str(rig.HERE / "sandbox.py"), mode, str(case)]
    with tempfile.TemporaryFile("w+") as log:
        subprocess.run(command, env=environment, stdout=log, check=True)
        log.seek(0)
        output = log.read()
    if '"outcome":"failed"' in output:
        raise RuntimeError(f"A message failed: {output[:500]}")
    return float(output.rpartition("SECONDS")[2])
