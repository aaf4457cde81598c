"""Recipes for log groups, alarms and dashboards."""

from fanfold_tools.local.creation import Creation, Recipe, one_call


def log_group(c: Creation) -> None:
    name = c.name()
    c.call("logs.create_log_group", "kmsKeyId logGroupClass", logGroupName=name, tags=c.tags())
    if days := c.take("retentionInDays"):
        c.call("logs.put_retention_policy", logGroupName=name, retentionInDays=days)


def alarm(c: Creation) -> None:
    queries = []
    for query in map(dict, c.take("metricQueries", [])):
        if metric := dict(query.pop("metric", {})):
            stat = {key: metric.pop(key, None) for key in ("period", "stat", "unit")}
            query["metricStat"] = {"metric": metric, **stat}
        queries.append(query)
    keys = """alarmDescription actionsEnabled alarmActions okActions insufficientDataActions
        namespace metricName dimensions statistic extendedStatistic period unit evaluationPeriods
        datapointsToAlarm threshold comparisonOperator treatMissingData"""
    metrics = queries or None
    c.call("cloudwatch.put_metric_alarm", keys, alarmName=c.name(), metrics=metrics, tags=c.tags())


RECIPES: dict[str, Recipe] = {
    "cloudwatch:Dashboard": one_call(
        "cloudwatch.put_dashboard", "dashboardBody", name="dashboardName"
    ),
    "cloudwatch:LogGroup": log_group,
    "cloudwatch:MetricAlarm": alarm,
}
