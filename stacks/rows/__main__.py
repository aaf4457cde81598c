"""A CSV file lands. Each row is enriched at an API's pace and written in bulk, with a report."""

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

uploads = aws.s3.Bucket("uploads", force_destroy=True)
aws.s3.BucketNotification("uploads", bucket=uploads.id, eventbridge=True)
sales = aws.dynamodb.Table(
    "sales", billing_mode="PAY_PER_REQUEST", hash_key="id", attributes=[{"name": "id", "type": "S"}]
)
reports = aws.sqs.Queue("reports")

# If more rows than this fail, the report waits until they are mended and redriven.
summary = ff.Reducer("summary", ff.All(tolerate="1%"), handler="app/rows.report", to=reports)

insert = ff.Batch(
    "app/rows.insert",
    batch_size=500,
    batch_window="1m",
    env={"TABLE": sales.name},
    grants=[ff.write(sales)],
)
write = ff.BufferedWorker("write", insert, to=summary)

enrich = ff.Handler("app/rows.enrich", rate="10/s")
ff.SprayFanout(
    "rows", load=ff.Rows(), worker=enrich, to=write, triggers=[ff.Bucket(uploads, suffix=".csv")]
)

pulumi.export("uploads", uploads.bucket)
pulumi.export("sales", sales.name)
