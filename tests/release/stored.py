"""Writes and reads a recording, so that it is small and fits any machine and any date."""

import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path

FOLDER = Path(__file__).parent / "recording"
HOLD_DATA = {
    "aws:cloudwatch/eventBus:EventBus",
    "aws:cloudwatch/logGroup:LogGroup",
    "aws:dynamodb/table:Table",
    "aws:s3/bucket:Bucket",
    "aws:scheduler/scheduleGroup:ScheduleGroup",
    "aws:sfn/stateMachine:StateMachine",
    "aws:sns/topic:Topic",
    "aws:sqs/queue:Queue",
}
# A loop's rows expire after 400 days, which is the furthest time in the recording.
_FURTHEST = 500 * 86_400


def save(endpoint, **parts):
    def for_any_machine(text):
        # Stack traces name the folders of the machine that made them.
        text = re.sub(r'(File \\+")/[^"]*?/(?=(fanfold|app|gateway)/)', r"\1/var/task/", text)
        return text.replace(endpoint, "<endpoint>")

    write(FOLDER, for_any_machine, **parts)


def write(folder, edit=str, **parts):
    folder.mkdir(exist_ok=True)
    for name, part in parts.items():
        text = re.sub("x{100,}", lambda run: f"<{len(run[0])} x>", _one_entry_a_line(part))
        (folder / f"{name}.json").write_text(edit(text) + "\n")


def read(folder, edit=str):
    return {
        path.stem: json.loads(
            re.sub(r"<(\d+) x>", lambda run: "x" * int(run[1]), edit(path.read_text()))
        )
        for path in folder.glob("*.json")
    }


def load(endpoint, age):
    """Every part of the recording, as if it had been made `age` seconds ago."""
    recorded = json.loads((FOLDER / "release.json").read_text())["at"]
    shift = int(time.time()) - age - recorded

    def move_number(match):
        seconds = int(match[2])
        is_a_time = abs(seconds - recorded) < _FURTHEST
        return f"{match[1]}{seconds + shift}{match[3]}" if is_a_time else match[0]

    def move_date(match):
        return (datetime.fromisoformat(match[0]) + timedelta(seconds=shift)).isoformat()

    def move(text):
        # Seconds, milliseconds or microseconds since 1970. Sort keys pad them with zeros.
        text = re.sub(r"\b(0*)(\d{10})((?:\d{3}){0,2})\b", move_number, text)
        text = re.sub(r"(?<!stream/)\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", move_date, text)
        return text.replace("<endpoint>", endpoint)

    return read(FOLDER, move)


def _one_entry_a_line(part, indent=""):
    inner = indent + " "
    if isinstance(part, list) and part:
        return "[\n" + ",\n".join(inner + json.dumps(each) for each in part) + f"\n{indent}]"
    if isinstance(part, dict) and part:
        lines = [f"{inner}{json.dumps(k)}: {_one_entry_a_line(v, inner)}" for k, v in part.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return json.dumps(part)
