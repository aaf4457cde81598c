"""What is in a component's bucket, and for how long."""

import re
from typing import Any

import pulumi_aws as aws

from fanfold.contract.limits import DAY, LONGEST_MEMORY
from fanfold.contract.storage import DATA, SPLIT
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring.grants import Grant, allow
from pulumi_fanfold.wiring.outputs import concat

_OBJECT_TAGS = 10


def expire_data(context: Context, keep: int) -> None:
    """Have S3 delete payloads, lists and results after `keep` seconds."""
    context.add(
        aws.s3.BucketLifecycleConfiguration,
        "expiry",
        bucket=context.bucket.bucket,
        rules=[_expiry("expire", DATA, keep), _expiry("expire-split", SPLIT, LONGEST_MEMORY)],
    )


def _expiry(name: str, prefix: str, keep: int) -> dict[str, Any]:
    days = -(-keep // DAY)
    return {
        "id": name,
        "status": "Enabled",
        "filter": {"prefix": prefix},
        "expiration": {"days": days},
    }


def split_grant(context: Context) -> Grant:
    """For a function that splits messages into items, and notes each that it has split."""
    return allow(["s3:GetObject", "s3:PutObject"], concat(context.bucket.arn, f"/{SPLIT}*"))


def put_object(context: Context, key: str, **content: Any) -> "aws.s3.BucketObjectv2":
    name = re.split("[/.]", key)
    return context.add(aws.s3.BucketObjectv2, *name, key=key, **object_inputs(context), **content)


def object_inputs(context: Context) -> dict[str, Any]:
    """What every object in the bucket is declared with."""
    return {
        "bucket": context.bucket.bucket,
        "tags": dict(list(context.tags().items())[:_OBJECT_TAGS]),
        # The provider's default tags would count towards that limit too.
        "override_provider": {"default_tags": {"tags": {}}},
    }
