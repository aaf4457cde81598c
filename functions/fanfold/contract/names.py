"""Names that deploy time, run time and the command must work out alike.

The names of resources are public: a rename replaces the resource.
"""

import re

from fanfold.contract.codec import digest

# A bucket's name holds 63 characters, and Pulumi adds 8.
_LONGEST = 55
_REFUSED_BY_S3 = ("xn--", "sthree-", "amzn-s3-demo-")
# Marks the functions that fanfold adds by itself, where users name the others.
RESERVED = "fanfold-"
KEEPER, RELAY = f"{RESERVED}keeper", f"{RESERVED}relay"
# The function of a `Parallel` that gives its payload to the branches.
SPLITTER = f"{RESERVED}split"
# The table of the messages that are away in flows, and the tag of a step that is a flow.
VISITS, FLOW_TAG = f"{RESERVED}visits", "fanfold:flow"
# A callback's functions behind its `answers=`.
ANSWERS, ANSWER_URL = f"{RESERVED}answers", f"{RESERVED}answer-url"


def slug(text: str, limit: int) -> str:
    """A part of a name that every AWS service accepts. Different texts stay different."""
    plain = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and 0 < len(text) <= limit:
        return text
    return f"{plain[: limit - 7].rstrip('-') or 'x'}-{digest(text)[:6]}"


def function_prefix(component: str, bucket: str) -> str:
    """The bucket's name is unique to one component of one stack, so this is too."""
    return f"{slug(component, 26)}-{digest(bucket)[:8]}-"


def function_name(component: str, bucket: str, function: str) -> str:
    return function_prefix(component, bucket) + slug(function, 28)


def child_name(*parts: str) -> str:
    """No slug holds "--", so step "b-c" of "a" and step "c" of "a-b" cannot collide."""
    name = "--".join(slug(part, _LONGEST) for part in parts)
    name = f"x--{name}" if name.startswith(_REFUSED_BY_S3) else name
    return name if len(name) <= _LONGEST else slug(name, _LONGEST)


def parameter_path(project: str, stack: str) -> str:
    return f"/fanfold/{slug(project, 100)}/{slug(stack, 100)}"
