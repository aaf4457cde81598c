config:
  aws:region: us-east-1
  shop:record_sales: true
  fanfold:defaults: {retries: 4, log_retention: 90d}
  # fanfold:alarms: {emails: [ops@example.com]}
