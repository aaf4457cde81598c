"""What is in a component's bucket, and for how long."""

import re
from typing import Any

import pulumi_aws as aws

from fanfold.contract.limits import DAY, SQS_RETENTION
from fanfold.contract.storage import DATA
from pulumi_fanfold.resources.context import Context

# A message may wait for SQS's longest retention in a queue, and as long again in a DLQ.
KEEP_SECONDS = 2 * SQS_RETENTION + DAY
_OBJECT_TAGS = 10


def expire_data(context: Context, keep: int) -> None:
    """Have S3 delete payloads, lists and results after `keep` seconds."""
    expiry = {"filter": {"prefix": DATA}, "expiration": {"days": -(-keep // DAY)}}
    context.add(
        aws.s3.BucketLifecycleConfiguration,
        "expiry",
        bucket=context.bucket.bucket,
        rules=[{"id": "expire", "status": "Enabled", **expiry}],
    )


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
