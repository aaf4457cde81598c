"""A function's environment variables, held to Lambda's limit and kept out of error messages."""

import json
from collections.abc import Mapping

from pulumi import Input, Output

from fanfold.contract.limits import KB
from fanfold.contract.wiring import VARIABLE
from pulumi_fanfold.wiring.outputs import after_checks, check_size

_ENVIRONMENT_BYTES = 4 * KB


def checked_environment(
    subject: str, own: Mapping[str, Input[str]], wiring: Input[str]
) -> dict[str, Input[str]]:
    """`own` is the handler's `env`, and `wiring` is what fanfold tells its runtime."""

    def check(variables: Mapping[str, str]) -> None:
        # Lambda measures the variables as JSON.
        size = len(json.dumps(variables, separators=(",", ":"), ensure_ascii=False).encode())
        if size > _ENVIRONMENT_BYTES:
            largest = max(variables, key=lambda name: len(str(variables[name])))
            raise ValueError(
                f"{subject}: its environment has {size:,} bytes, and Lambda holds "
                f"{_ENVIRONMENT_BYTES:,}. The largest variable is {largest}. Shorten env=, or "
                f"give the component fewer steps or targets, which {VARIABLE} lists."
            )

    # When any Output in an input fails, Pulumi prints that input's plain values with the error.
    hidden: dict[str, Input[str]] = {name: Output.from_input(text) for name, text in own.items()}
    return {**hidden, VARIABLE: after_checks(wiring, check_size(check, {**own, VARIABLE: wiring}))}
