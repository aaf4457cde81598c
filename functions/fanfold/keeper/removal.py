"""Stops an update that removes the component while it holds work, if no program has checked."""

from collections.abc import Mapping
from typing import Any

from fanfold.contract.census import Question, Work
from fanfold.contract.codec import dumps, loads
from fanfold.contract.errors import Refused, describe
from fanfold.contract.removal import REMOVAL, WAIVER_KEY, WAIVER_SECONDS
from fanfold.execution.runtime import Runtime
from fanfold.keeper.census import take_census
from fanfold.keeper.region import Region


def waive(runtime: Runtime) -> None:
    # It names the keeper, because a renamed component has the same bucket and another keeper.
    until = runtime.cloud.now() + WAIVER_SECONDS
    runtime.objects.put(WAIVER_KEY, dumps({runtime.peers["self"].arn: until}))


def check_removal(runtime: Runtime, change: Mapping[str, Any]) -> None:
    # Nothing else may call AWS, since a new role's policy takes a while to apply.
    if change["action"] != "delete":
        return
    name = runtime.wiring.component
    listed = change["prev_input"][REMOVAL]
    works = [Work(label, noun, remedy, Question(*asked)) for label, noun, remedy, asked in listed]
    try:
        if _is_waived(runtime):
            return
        counts = take_census(Region(runtime.cloud), [w.question for w in works], is_last=True)
        reasons = [each.describe(n) for each, n in zip(works, counts, strict=True) if n]
    except Exception as error:
        reasons = [f"It may hold work, which could not be counted: {describe(error)}."]
    if reasons:
        # The provider prints the error as JSON, so it has no line breaks or quotes.
        raise Refused(
            f"This update stopped before it deleted {name}, which would lose work. "
            f"{' '.join(dict.fromkeys(reasons))} Drain it and deploy again. To delete the work, "
            f"put {name} back, deploy once with it in the config fanfold:discard, and then "
            "remove it."
        )


def _is_waived(runtime: Runtime) -> bool:
    waivers = loads(runtime.objects.get(WAIVER_KEY) or "{}")
    return bool(waivers.get(runtime.peers["self"].arn, 0) > runtime.cloud.now())
