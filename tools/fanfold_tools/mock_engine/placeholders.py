"""Plausible outputs for any resource or look-up, from the types that its SDK declares."""

import hashlib
import re
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union, get_args, get_origin

import pulumi

from fanfold_tools.mock_engine import ACCOUNT, STAND_IN_DOMAIN
from fanfold_tools.mock_engine.deployment import snake_case
from fanfold_tools.mock_engine.naming import partition
from fanfold_tools.mock_engine.pulumi_internals import declared_outputs

_MAX_DEPTH = 3
# A program often takes two or three subnets or zones by their position.
_LIST_LENGTH = 3


@dataclass(frozen=True)
class Placeholders:
    token: str
    name: str
    region: str

    def outputs(self, cls: type | None, depth: int = 0) -> dict[str, Any]:
        """A value for each output that is always present, by its camelCase name."""
        declared = declared_outputs(cls) if cls and depth < _MAX_DEPTH else {}
        values = {key: self._value(key, hint, depth) for key, hint in declared.items()}
        return {key: value for key, value in values.items() if value is not None}

    def _value(self, key: str, hint: Any, depth: int) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is pulumi.Output:
            return self._value(key, arguments[0], depth)
        if origin in (Union, types.UnionType):
            # An optional output is an input that was not given, but SDKs mark nearly every
            # field of a nested value as optional.
            return self._value(key, arguments[0], depth) if depth else None
        if origin in (Mapping, dict):
            return {}
        if origin in (Sequence, list):
            if arguments[0] is str:
                return [self.text(key, number) for number in range(_LIST_LENGTH)]
            item = self._value(key, arguments[0], depth)
            return [item] if item else []
        if hint is str:
            return self.text(key)
        if hint is bool:
            return False
        if hint in (int, float):
            return 5432 if snake_case(key).endswith("port") else 1
        if isinstance(hint, type) and issubclass(hint, dict):
            return self.outputs(hint, depth + 1)
        return None

    def text(self, key: str, number: int = 0) -> str:
        """Text of the form that the output's name suggests."""
        words = re.sub(r"(?<=[^s])s$", "", snake_case(key))
        unique = hashlib.sha256(f"{self.token} {self.name} {key} {number}".encode()).hexdigest()[:8]
        slug = "-".join(re.findall(r"[a-z0-9]+", self.name.lower()))[:40] or "resource"
        service = self.token.split(":")[1].partition("/")[0]
        host, zone = f"{slug}.{STAND_IN_DOMAIN}", self.region + "abc"[number]
        place = f"{partition(self.region)}:{service}:{self.region}:{ACCOUNT}"
        forms = {
            "arn": f"arn:{place}:{slug}-{unique}",
            "account_id|owner_id": ACCOUNT,
            "url|uri|api_endpoint": f"https://{host}",
            "cidr_block": f"10.{number}.0.0/16",
            "ip|ip_address": f"192.0.2.{number + 1}",
            "address|endpoint|host|hostname|dns|dns_name|domain_name|fqdn": host,
            "region": self.region,
            "availability_zone": zone,
            "json|policy": "{}",
        }
        if self.token.endswith(":getAvailabilityZones"):
            forms["name"] = zone
        fitting = (form for ends, form in forms.items() if re.search(f"(^|_)({ends})$", words))
        return next(fitting, f"stand-in-{unique}")
