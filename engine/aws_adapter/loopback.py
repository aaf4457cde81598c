"""Keeps the provider on this machine, and away from the user's AWS account."""

import os
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from aws_adapter import Refused
from fanfold_tools.local import ACCOUNT
from fanfold_tools.local.connection import SECRET

# Any other setting could name a server, a proxy or a source of credentials.
_PASSED_ON = {"defaultTags", "ignoreTags", "region", "skipRegionValidation"}
_FIXED = {"skipMetadataApiCheck": "true", "s3UsePathStyle": "true"}
_IGNORED = {"version", "skipCredentialsValidation", "__internal", *_FIXED}


def endpoint_of(environment: Mapping[str, str]) -> str:
    url = environment.get("AWS_ENDPOINT_URL", "")
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = parts.scheme == "http" and url.rstrip("/") == f"http://{parts.netloc}"
        if is_plain and "@" not in url and ip_address(parts.hostname or "").is_loopback:
            return url.rstrip("/")
    raise Refused(
        f"AWS_ENDPOINT_URL is {url!r}, but this provider talks only to an emulator on loopback. "
        "Set it to a local stack's endpoint, such as http://127.0.0.1:4566."
    )


def provider_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Nothing is inherited but the endpoint and the region."""
    endpoint = endpoint_of(environment)
    regions = {k: environment[k] for k in ("AWS_REGION", "AWS_DEFAULT_REGION") if k in environment}
    return regions | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCOUNT,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        # A request for any other host goes to the emulator too. S3 Control needs that, since it
        # puts the account in front of the endpoint's host.
        "HTTP_PROXY": endpoint,
        "HTTPS_PROXY": endpoint,
    }


def provider_config(given: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(given.keys() - _PASSED_ON - _IGNORED):
        raise Refused(
            f"This provider does not take aws:{unknown[0]}. It takes only "
            f"{', '.join(sorted(_PASSED_ON))}."
        )
    return {key: given[key] for key in given.keys() & _PASSED_ON} | _FIXED
