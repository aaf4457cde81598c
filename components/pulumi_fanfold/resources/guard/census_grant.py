"""What a keeper needs to count work. Its ARNs are patterns, to cover removed parts too."""

from collections.abc import Iterator

from fanfold.contract.codec import digest
from fanfold.contract.names import child_name
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.census import AtRisk
from pulumi_fanfold.resources.guard.kept import namesakes, tables_followed_before
from pulumi_fanfold.resources.guard.replaced import reminders
from pulumi_fanfold.resources.table import reading_streams_of
from pulumi_fanfold.wiring.grants import READING_A_STREAM, Grant, allow
from pulumi_fanfold.wiring.outputs import when_known

# A child's name that is too long is cut, but keeps at least this much of its component's.
_NAME_KEPT = 40


def census_grant(context: Context) -> Grant:
    """After a move, it also covers the region and the bucket that the component has left."""
    kind = context.children.parent.pulumi_resource_type.rpartition(":")[2]
    formers = [(each.bucket, each.region) for each in _former_selves(context) if each.keeper]

    def statements(bucket: str, partition: str, region: str, account: str) -> object:
        grant = Grant([])
        for each, where in dict.fromkeys([(bucket, region), *formers]):
            grant += _counting(context.name, kind, each, f"arn:{partition}:*:{where}:{account}:")
            grant += allow("s3:ListBucket", f"arn:{partition}:s3:::{each}")
        return grant.statements

    place = context.place
    own = when_known(
        statements, context.bucket.bucket, place.partition, place.region, place.account
    )
    tables = [*context.followed_tables, *tables_followed_before(context)]
    return sum(map(reading_streams_of, tables), Grant(own))


def _former_selves(context: Context) -> Iterator[AtRisk]:
    owners = namesakes(context)
    yield from (AtRisk.of(each, []) for each in owners)
    names = {each.name for each in owners}
    yield from (each for each in reminders(context) if each.component in names)


def _counting(component: str, kind: str, bucket: str, arn: str) -> Grant:
    # After a rename with an alias, the parts that were kept still have the old name.
    names = dict.fromkeys([child_name(component), bucket.partition("--bucket")[0]])
    patterns = [f"*{n}--*" if len(n) <= _NAME_KEPT else f"*{n[:_NAME_KEPT]}*" for n in names]
    tables, functions = [f"table/{each}" for each in patterns], f"*-{digest(bucket)[:8]}-*"

    def reading(action: str, *resources: str) -> Grant:
        service = action.partition(":")[0]
        return allow(action, [arn.replace(":*:", f":{service}:") + each for each in resources])

    grant = reading("sqs:GetQueueAttributes", *patterns)
    grant += reading("logs:FilterLogEvents", f"log-group:/aws/lambda/{functions}")
    if kind in ("Reducer", "Callback", "Runs", "ComposablePipeline", "Parallel"):
        grant += reading("dynamodb:Scan", *tables)
    if kind == "Reducer":
        for action in ("dynamodb:GetItem", *READING_A_STREAM):
            grant += reading(action, *tables)
    if kind == "Delay":
        grant += allow("scheduler:ListSchedules", "*")  # IAM has no narrower form of it
    if kind == "LoopingStateMachine":
        grant += reading("states:ListExecutions", f"stateMachine:{functions}")
    return grant
