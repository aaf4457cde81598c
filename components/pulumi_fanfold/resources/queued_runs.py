"""Lets a component keep the first messages of queued runs in its bucket, and give them back."""

from pulumi import Input

from fanfold.contract.codec import digest
from fanfold.contract.names import KEEPER, RELAY, RESERVED
from fanfold.contract.storage import QUEUED
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.kept import namesakes
from pulumi_fanfold.resources.role import attach_policy, role_name
from pulumi_fanfold.wiring.downstream import Downstream, is_keyed, stack_name
from pulumi_fanfold.wiring.grants import Grant, allow
from pulumi_fanfold.wiring.outputs import concat, when_known

# A keeper's tag, which lists the stacks whose `Runs` may ask it for a queued run.
_SERVES = "serves"
_MOST_SERVED = 28  # a tag's value has 256 characters


def let_runs_queue(context: Context, downstream: Input[Downstream]) -> None:
    """If the `Runs` downstream has a `run_by`, let each function that can start a run queue it.

    A run may start at the component's first function, at any step, or at a trigger's function.
    """
    manifest = context.manifest
    first = [key for key in manifest.homes if key in context.roles and key != RELAY]

    def attach(known: Downstream) -> None:
        keeping = allow(["s3:PutObject", "s3:DeleteObject"], _objects(context))
        for key in first if is_keyed(known) else ():
            role = role_name(context.roles[key])
            attach_policy(context, f"{RESERVED}queued-{key}", role, [keeping])

    when_known(attach, downstream)


def resending_queued_runs(context: Context) -> Grant:
    """Every keeper gets this, since runs may still be queued after an edit removes the `Runs`."""
    return allow(["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], _objects(context))


def keepers_tags(context: Context, downstream: Input[Downstream]) -> dict[str, Input[str]]:
    """It serves its own stack and that of its `Runs`.

    Earlier ones stay, since runs may still be queued there after an edit.
    """
    own = stack_name()
    keepers = [each.keeper for each in namesakes(context) if each.keeper]
    earlier = [stack for each in keepers for stack in (each.tag(_SERVES) or "").split()]

    def served(after: Downstream) -> str:
        stacks = own, after["runs"]["stack"] if after["runs"] else own
        return " ".join(list(dict.fromkeys([*map(_id_of, stacks), *earlier]))[:_MOST_SERVED])

    return {f"fanfold:{_SERVES}": when_known(served, downstream)}


def asking_keepers(context: Context) -> Grant:
    """For a `Runs`. What leads to it is declared later, some of it in other stacks and regions."""
    place = context.place
    keepers = concat("arn:", place.partition, ":lambda:*:", place.account, f":function:*-{KEEPER}")
    is_ours = {"StringLike": {f"aws:ResourceTag/fanfold:{_SERVES}": f"*{_id_of(stack_name())}*"}}
    return allow("lambda:InvokeFunction", keepers, condition=is_ours)


def _id_of(stack: str) -> str:
    return digest(stack)[:8]


def _objects(context: Context) -> Input[str]:
    return concat(context.bucket.arn, f"/{QUEUED}*")
