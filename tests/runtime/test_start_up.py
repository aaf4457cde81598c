"""What a function does while Lambda starts it, before any message's time is running."""

import json
import os
import subprocess
import sys

from fanfold.contract.wiring import VARIABLE

QUEUE = {"kind": "queue", "arn": "arn:aws:sqs:us-east-1:123456789012:next", "url": "unused"}
WIRING = {"entry": "step", "component": "c", "function": "f", "bucket": "b", "to": [QUEUE]}


def test_botocore_is_loaded_before_the_first_invocation():
    check = "import sys, fanfold.main; print('botocore.client' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", check],
        env={**os.environ, VARIABLE: json.dumps(WIRING)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.strip() == "True"
