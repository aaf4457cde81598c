"""Puts a component's manifest where the `fanfold` command finds it without Pulumi."""

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.names import parameter_path
from fanfold.contract.storage import MANIFEST_KEY
from pulumi_fanfold.resources.bucket import put_object
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring.outputs import concat, json_text


def publish_manifest(context: Context, text: Input[str]) -> None:
    stored = put_object(context, MANIFEST_KEY, content=text)
    path = parameter_path(pulumi.get_project(), pulumi.get_stack())
    pointer = {"project": pulumi.get_project(), "stack": pulumi.get_stack()}
    context.add(
        aws.ssm.Parameter,
        "parameter",
        # A component that replaces one of the same name exists beside it for a while.
        name=concat(path, "/", context.bucket.bucket),
        type="String",
        value=json_text({**pointer, "bucket": context.bucket.bucket}),
        tags=context.tags(),
        after=[stored],
    )
