"""One CloudWatch dashboard for a stack, with a row for each component."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Output

from fanfold.contract.names import child_name
from pulumi_fanfold.outputs import concat, json_text
from pulumi_fanfold.parts import Parts


def add_to_dashboard(parts: Parts) -> None:
    def create() -> list[Parts]:
        components: list[Parts] = []
        name, opts = parts.stack_wide("dashboard")
        body: Output[Any] = parts.program.ended.apply(lambda _: _body(components))
        # Dashboards are not auto-named, and all regions of an account share their names.
        stack = child_name(pulumi.get_project(), pulumi.get_stack())
        unique = concat(stack, "--", parts.region, "--", name)
        aws.cloudwatch.Dashboard(name, dashboard_name=unique, dashboard_body=body, opts=opts)
        return components

    parts.program.shared(("dashboard", parts.provider), create).append(parts)


def _body(components: Sequence[Parts]) -> pulumi.Input[str]:
    return json_text({"widgets": [w for parts in components for w in _row(parts)]})


def _row(parts: Parts) -> list[dict[str, Any]]:
    def chart(title: str, stat: str, metrics: list[list[Any]]) -> dict[str, Any]:
        properties = {"title": f"{parts.name}: {title}", "region": parts.region, "stat": stat}
        return {
            "type": "metric",
            "width": 6,
            "height": 5,
            "properties": {**properties, "period": 60, "metrics": metrics},
        }

    def of_functions(metric: str) -> list[list[Any]]:
        return [
            ["AWS/Lambda", metric, "FunctionName", function.name, {"label": f"{role} {metric}"}]
            for role, function in parts.functions.items()
        ]

    def depths(section: str) -> list[list[Any]]:
        metric = "ApproximateNumberOfMessagesVisible"
        return [
            ["AWS/SQS", metric, "QueueName", queue["name"], {"label": role}]
            for role, queue in parts.manifest[section].items()
        ]

    charts = [
        chart("invocations", "Sum", of_functions("Invocations")),
        chart("errors and throttles", "Sum", of_functions("Errors") + of_functions("Throttles")),
        chart("queued", "Maximum", depths("queues")),
        chart("dead letters", "Maximum", depths("dead_letter_queues")),
    ]
    return [each for each in charts if each["properties"]["metrics"]]
