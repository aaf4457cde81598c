"""Ways to look into a run."""

import json
from dataclasses import replace

import pulumi

from fanfold.contract.wiring import VARIABLE
from fanfold_tools.mock_engine.deployment import kind
from fanfold_tools.mock_engine.naming import NAMING


def made(run, *kinds):
    """The AWS resources that the run creates: all, or those of kinds such as "sqs:Queue"."""
    created = [r for r in run.resources if r.type.startswith("aws:") and not r.read]
    # A stand-in that is no part of a component is the program's own affair.
    created = [r for r in created if r.is_fanfolds or not r.is_stand_in]
    return [r for r in created if not kinds or kind(r) in kinds]


def one(run, of_kind, name):
    [resource] = [r for r in made(run, of_kind) if r.name == name]
    return resource


def having(run, of_kind, key, value):
    return next((r for r in made(run, of_kind) if r.outputs.get(key) == value), None)


def within(run, component):
    return replace(
        run, resources=[r for r in run.resources if (r.parent or "").endswith(f"::{component}")]
    )


def wiring(function):
    given = json.loads(function.inputs["environment"]["variables"][VARIABLE])
    return {"to": [], "peers": {}, "options": {}, **given}


def listed(value):
    return value if isinstance(value, list) else [value]


def statements(resource, key="policy"):
    return json.loads(resource.inputs[key])["Statement"]


def allowed(policy):
    """Each action that the policy allows, with its resources."""
    actions = {}
    for statement in statements(policy):
        for action in listed(statement["Action"]):
            actions.setdefault(action, set()).update(listed(statement["Resource"]))
    return actions


def physical_name(resource):
    naming = NAMING.get(kind(resource))
    return resource.outputs[naming.key] if naming and naming.arn else None


def as_text(value):
    """Inputs as JSON, with each asset as its path in the cache, which is keyed by content."""

    def asset(given):
        assert isinstance(given, pulumi.Asset | pulumi.Archive), given
        return vars(given)

    return json.dumps(value, default=asset, sort_keys=True, ensure_ascii=False)
