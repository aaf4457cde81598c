config:
  aws:region: us-east-1
  digest:feeds:
    - https://aws.amazon.com/blogs/compute/feed/
    - https://aws.amazon.com/blogs/architecture/feed/
    - https://www.pulumi.com/blog/rss.xml
  # digest:email: you@example.com
  # fanfold:alarms: {emails: [ops@example.com]}
  fanfold:defaults: {retries: 2, log_retention: 30d}
  fanfold:overrides:
    articles: {concurrency: 20, retries: 4}
    enrich.nlp-analyzer: {memory: 512MB}
