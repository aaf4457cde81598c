"""Puts a component's manifest where the `fanfold` command finds it without Pulumi."""

from collections.abc import Sequence

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.names import RESERVED, child_name, parameter_path
from fanfold.contract.storage import MANIFEST_KEY
from pulumi_fanfold.resources.bucket import put_object
from pulumi_fanfold.resources.children import secret_outputs
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.update import facts_for_later_updates
from pulumi_fanfold.wiring.outputs import concat, json_text, when_known


def publish_manifest(context: Context, text: Input[str]) -> None:
    # `fanfold send` reads it, and must not send to a queue that nothing reads yet.
    stored = put_object(context, MANIFEST_KEY, content=text, after=context.queue_mappings)
    context.add(
        aws.ssm.Parameter,
        "parameter",
        # It is named after the bucket, because a component and its replacement share a name.
        name=_parameter_name(context),
        type="String",
        value=_pointer(context, **facts_for_later_updates(context)),
        tags=context.tags(),
        after=[stored],
    )
    if not context.program.is_hosted:
        context.program.gather("places", context, _publish_places)


def _parameter_name(context: Context, *more: str) -> Input[str]:
    path = parameter_path(pulumi.get_project(), pulumi.get_stack())
    return concat(path, "/", context.bucket.bucket, *more)


def _pointer(context: Context, **more: object) -> Input[str]:
    stack = {"project": pulumi.get_project(), "stack": pulumi.get_stack()}
    return json_text({**stack, "bucket": context.bucket.bucket, **more})


def _publish_places(components: Sequence[Context]) -> None:
    """If the stack spans accounts or regions, add a parameter in each that lists the others."""

    def publish(places: list[list[str]]) -> None:
        first_in: dict[tuple[str, ...], Context] = {}
        for place, context in zip(places, components, strict=True):
            first_in.setdefault(tuple(place), context)
        for (account, region), context in first_in.items() if len(first_in) > 1 else ():
            regions = sorted(r for a, r in first_in if a == account and r != region)
            accounts = sorted({a for a, _ in first_in if a != account})
            name, tags = child_name(f"{RESERVED}places", context.name), context.tags()
            aws.ssm.Parameter(
                name,
                name=_parameter_name(context, "--", name),
                type="String",
                # It names a bucket like the others, for the commands of earlier releases.
                value=_pointer(context, other_regions=regions, other_accounts=accounts),
                tags=tags,
                region=region,
                # It is no child of the component. It waits for every other component, and one that
                # depends on this component would wait for it in turn.
                opts=pulumi.ResourceOptions(
                    provider=context.place.provider,
                    depends_on=[context.children.parent],
                    additional_secret_outputs=secret_outputs(tags),
                ),
            )

    when_known(publish, [[each.place.account, each.place.region] for each in components])
