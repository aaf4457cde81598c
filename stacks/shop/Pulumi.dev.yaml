config:
  aws:region: us-east-1
  fanfold:defaults: {retries: 1, log_retention: 7d}
  # To record sales in a PostgreSQL on your machine, run schema.sql there and add these lines.
  # shop:record_sales: true
  # fanfold-local:outputs:
  #   sales-db: {address: 127.0.0.1, port: 5432}
