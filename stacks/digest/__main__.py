"""A daily news digest: fetch feeds one by one, enrich articles in parallel, join them in a page."""

import json

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

config = pulumi.Config()
urls = config.require_object("feeds")
if not (isinstance(urls, list) and all(isinstance(url, str) for url in urls)):
    raise ValueError(f"{config.full_key('feeds')} must be a list of URLs, but is {urls!r}.")
per_feed = config.get_int("articlesPerFeed", 20)
if per_feed < 1:
    raise ValueError(f"{config.full_key('articlesPerFeed')} is {per_feed}, but must be 1 or more.")

# A long list would not fit in Lambda's 4 KB environment.
settings = aws.s3.Bucket("settings", force_destroy=True)
feed_list = aws.s3.BucketObject(
    "feed-list", bucket=settings.bucket, key="feeds.json", content=json.dumps(urls)
)
site = aws.s3.Bucket("site", force_destroy=True)
archive = aws.dynamodb.Table(
    "archive",
    billing_mode="PAY_PER_REQUEST",
    hash_key="id",
    attributes=[{"name": "id", "type": "S"}],
)

render_env, render_grants = {"SITE": site.bucket}, [ff.write(site)]
if email := config.get("email"):
    mail = aws.sns.Topic("mail")
    aws.sns.TopicSubscription("reader", topic=mail.arn, protocol="email", endpoint=email)
    render_env["TOPIC"] = mail.arn
    render_grants.append(ff.write(mail))
    pulumi.export("mail", mail.arn)

digest = ff.Reducer(
    "digest",
    ff.All(),
    handler=ff.Handler(
        "app/digest.render", env=render_env, grants=render_grants, memory="1GB", timeout="5m"
    ),
)
enrich = ff.ComposablePipeline(
    "enrich",
    steps={
        "extractor": "app/enrich.extract",
        "comparator": "app/enrich.compare",
        "nlp-analyzer": "app/enrich.analyze",
        "tagger": "app/enrich.tag",
        "persistor": ff.Handler(
            "app/enrich.persist", env={"ARCHIVE": archive.name}, grants=[ff.write(archive)]
        ),
    },
    to=digest,
)
articles = ff.SprayFanout(
    "articles", load=ff.Handler("app/articles.newest", memory="1GB", timeout="5m"), to=enrich
)
feeds = ff.LoopingStateMachine(
    "feeds",
    load=ff.Handler(
        "app/feeds.urls",
        env={"SETTINGS": settings.bucket, "FEED_LIST": feed_list.key},
        grants=[ff.read(settings)],
    ),
    worker=ff.Handler(
        "app/feeds.fetch", env={"PER_FEED": str(per_feed)}, memory="1GB", timeout="1m"
    ),
    to=articles,
    triggers=[ff.Schedule("rate(1 day)")],
)

if config.get_bool("smoke"):
    ff.BufferedWorker("slow", "smoke_app/slow.sleep", timeout=2, retries=0, batch_size=1)

pulumi.export("site", site.bucket)
pulumi.export("archive", archive.name)
pulumi.export("enrich", enrich.ref)
