"""One CloudWatch dashboard for a stack, with a row for each component."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from fanfold.contract.names import child_name
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring.outputs import concat, json_text


def add_to_dashboard(context: Context) -> None:
    """Each provider has one dashboard, which is declared when all of its components are."""
    components: list[Context] = context.program.shared(("dashboard", context.place.provider), list)
    components.append(context)
    if len(components) == 1:
        context.program.at_end(lambda: _create(components))


def _create(components: Sequence[Context]) -> None:
    name, opts = components[0].stack_wide("dashboard")
    body = json_text({"widgets": [widget for each in components for widget in _row(each)]})
    # Dashboards are not auto-named, and all regions of an account share their names.
    stack = child_name(pulumi.get_project(), pulumi.get_stack())
    unique = concat(stack, "--", components[0].place.region, "--", name)
    aws.cloudwatch.Dashboard(name, dashboard_name=unique, dashboard_body=body, opts=opts)


def _row(context: Context) -> list[dict[str, Any]]:
    def chart(title: str, stat: str, metrics: list[list[Any]]) -> dict[str, Any]:
        properties = {
            "title": f"{context.name}: {title}",
            "region": context.place.region,
            "stat": stat,
        }
        return {
            "type": "metric",
            "width": 6,
            "height": 5,
            "properties": {**properties, "period": 60, "metrics": metrics},
        }

    def of_functions(metric: str) -> list[list[Any]]:
        return [
            ["AWS/Lambda", metric, "FunctionName", function.name, {"label": f"{key} {metric}"}]
            for key, function in context.functions.items()
        ]

    def depths(queues: Mapping[str, "aws.sqs.Queue"]) -> list[list[Any]]:
        metric = "ApproximateNumberOfMessagesVisible"
        return [
            ["AWS/SQS", metric, "QueueName", queue.name, {"label": key}]
            for key, queue in queues.items()
        ]

    charts = [
        chart("invocations", "Sum", of_functions("Invocations")),
        chart("errors and throttles", "Sum", of_functions("Errors") + of_functions("Throttles")),
        chart("queued", "Maximum", depths(context.queues)),
        chart("dead letters", "Maximum", depths(context.dead_letter_queues)),
    ]
    return [each for each in charts if each["properties"]["metrics"]]
