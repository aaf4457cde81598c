"""AWS's limits and fanfold's own, each in one place. Sizes are bytes and times are seconds."""

KB = 1024
MB = 1024 * KB
DAY = 86_400

# AWS
ASYNC_BYTES = MB
SYNC_BYTES = 6 * MB
SQS_BYTES = MB
SNS_BYTES = 256 * KB
EVENT_BYTES = 1_000_000
BATCH_ENTRIES = 10
SQS_MAX_DELAY = 900
SQS_MAX_RECEIVES = 1000
SQS_RETENTION = 14 * DAY
LAMBDA_MAX_TIMEOUT = 900
LAMBDA_MAX_RETRIES = 2
LAMBDA_MAX_EVENT_AGE = 6 * 3600

# fanfold
FORMAT = 1
MAX_PAYLOAD_BYTES = 32 * MB
MAX_ITEMS = 2_000_000
MAX_HOPS = 250
MAX_ID_CHARACTERS = 1024
MAX_STORED = 10_000
MAX_LISTED = 10_000
MAX_BACKOFF = 300
ERROR_CHARACTERS = 1000
# Fits SNS, and leaves a failure record room for the error and for escaping.
HOP_BYTES = 240 * KB
# Above this, an object in S3 costs less than the write units of a row.
ENTRY_BYTES = 8 * KB
# Entries of that size stay under the 400 KB of a row, and the 100 writes of a transaction.
ROW_ENTRIES = 40
# A partition key takes about 1,000 writes a second; a page takes that many in its life.
PAGE_ITEMS = 1000
INLINE_MEMBERS_BYTES = 200 * KB
# Closing a long group goes on in another invocation after this many, which frees the stream.
PAGES_AT_A_TIME = 50
# How many chunks of a list are published at once. All at once, a long list would exceed SNS's
# quota, take Lambda concurrency from its own workers, and mix so many pages that no two results
# shared a row.
PUBLISHERS = 4
# What a function keeps back from its handler's time, to hand the results on.
HANDOVER_SECONDS = 15
