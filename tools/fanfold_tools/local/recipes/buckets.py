"""Recipes for buckets, their settings and their objects."""

from typing import Any

from fanfold_tools.local.creation import Creation, Recipe, one_call
from fanfold_tools.mock_engine.assets import object_body


def bucket(c: Creation) -> None:
    name, region = c.name(), c.resource.region
    place = None if region == "us-east-1" else {"locationConstraint": region}
    locking = "objectLockEnabledForBucket=objectLockEnabled"
    c.call("s3.create_bucket", locking, bucket=name, createBucketConfiguration=place)
    # Older programs give these as arguments of the bucket, and newer ones as resources.
    if any(each.get("enabled") for each in [c.take("versioning", {}), *c.take("versionings", [])]):
        wanted: dict[str, Any] = {"status": "Enabled"}
        c.call("s3.put_bucket_versioning", bucket=name, versioningConfiguration=wanted)
    if rules := c.take("corsRules"):
        c.call("s3.put_bucket_cors", bucket=name, corsConfiguration={"corsRules": rules})
    if given := c.take("serverSideEncryptionConfiguration"):
        wanted = {"rules": [given["rule"]]}
        c.call("s3.put_bucket_encryption", bucket=name, serverSideEncryptionConfiguration=wanted)
    if "policy" in c.left:
        c.call("s3.put_bucket_policy", "policy", bucket=name)
    if tags := c.tags():
        c.call("s3.put_bucket_tagging", bucket=name, tagging={"tagSet": tags})


def versioning(c: Creation) -> None:
    # "Disabled" is the provider's word for a bucket that was never versioned.
    if (wanted := c.take("versioningConfiguration"))["status"] != "Disabled":
        c.call("s3.put_bucket_versioning", "bucket", versioningConfiguration=wanted)
    c.take("bucket")


def encryption(c: Creation) -> None:
    c.call("s3.put_bucket_encryption", "bucket", serverSideEncryptionConfiguration=c.pick("rules"))


def cors(c: Creation) -> None:
    c.call("s3.put_bucket_cors", "bucket", corsConfiguration=c.pick("corsRules"))


def ownership(c: Creation) -> None:
    controls = {"rules": [c.take("rule")]}
    c.call("s3.put_bucket_ownership_controls", "bucket", ownershipControls=controls)


def lifecycle(c: Creation) -> None:
    rules = [each if "prefix" in each else {"filter": {}, **each} for each in c.take("rules")]
    operation = "s3.put_bucket_lifecycle_configuration"
    c.call(operation, "bucket", lifecycleConfiguration={"rules": rules})


def public_access_block(c: Creation) -> None:
    block = c.pick("blockPublicAcls blockPublicPolicy ignorePublicAcls restrictPublicBuckets")
    c.call("s3.put_public_access_block", "bucket", publicAccessBlockConfiguration=block)


def notification(c: Creation) -> None:
    config: dict[str, Any] = {"eventBridgeConfiguration": {}} if c.take("eventbridge") else {}
    for target in ("queue", "topic", "lambdaFunction"):
        for each in map(dict, c.take(f"{target}s", [])):
            ends = {end.lower(): each.pop(f"filter{end}", "") for end in ("Prefix", "Suffix")}
            if rules := {end: text for end, text in ends.items() if text}:
                each["filter"] = {"key": {"filterRules": rules}}
            config.setdefault(f"{target}Configurations", []).append(each)
    c.call("s3.put_bucket_notification_configuration", "bucket", notificationConfiguration=config)


def bucket_object(c: Creation) -> None:
    body = object_body(c.resource.name, c.pick("source content contentBase64"))
    c.left["key"] = c.outputs["key"]
    c.take("etag")
    keys = "bucket key contentType cacheControl contentEncoding metadata serverSideEncryption"
    made = c.call("s3.put_object", keys, body=body)
    c.outputs |= {"etag": made["ETag"].strip('"'), "versionId": made.get("VersionId", "")}
    if override := c.take("overrideProvider"):
        c.resource.default_tags = override.get("defaultTags", {}).get("tags", {})
    if tags := c.tags():
        place = {key: c.outputs[key] for key in ("bucket", "key")}
        c.call("s3.put_object_tagging", **place, tagging={"tagSet": tags})


RECIPES: dict[str, Recipe] = {
    "s3:Bucket": bucket,
    "s3:BucketCorsConfiguration": cors,
    "s3:BucketCorsConfigurationV2": cors,
    "s3:BucketLifecycleConfiguration": lifecycle,
    "s3:BucketLifecycleConfigurationV2": lifecycle,
    "s3:BucketNotification": notification,
    "s3:BucketObject": bucket_object,
    "s3:BucketObjectv2": bucket_object,
    "s3:BucketOwnershipControls": ownership,
    "s3:BucketPolicy": one_call("s3.put_bucket_policy", "bucket policy"),
    "s3:BucketPublicAccessBlock": public_access_block,
    "s3:BucketServerSideEncryptionConfiguration": encryption,
    "s3:BucketServerSideEncryptionConfigurationV2": encryption,
    "s3:BucketV2": bucket,
    "s3:BucketVersioning": versioning,
    "s3:BucketVersioningV2": versioning,
}
