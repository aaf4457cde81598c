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
EVENT_RESOURCE_CHARACTERS = 2048
BATCH_ENTRIES = 10
SQS_MAX_DELAY = 900
SQS_MAX_RECEIVES = 1000
SQS_RETENTION = 14 * DAY
SQS_MAX_VISIBILITY = 12 * 3600
LAMBDA_MAX_TIMEOUT = 900
LAMBDA_MAX_RETRIES = 2
LAMBDA_MAX_EVENT_AGE = 6 * 3600
# A loop's step adds five history events for the Task, and two each for a Choice and a Wait.
STEP_EVENTS, RETRY_EVENTS = 9, 3

# fanfold
# Data gets the lowest of these whose readers would not misread it.
FORMATS = FORMAT_1, FORMAT_2, FORMAT_3 = 1, 2, 3
MAX_PAYLOAD_BYTES = 32 * MB
MAX_ITEMS = 10_000_000
MAX_HOPS = 250
DEFAULT_MAX_STEPS, MAX_STEPS = 250, 100_000
MOST_COMPLETED = 250
# A route travels in the envelope, which cannot go through a bucket as a payload does.
MAX_ROUTE_BYTES = 64 * KB
# Python's JSON codec fails at about 1,000 levels, and each join adds three around its members.
MAX_DEPTH = 200
MAX_ATTRIBUTE_BYTES = 8 * KB
# A throttle is not the message's fault, so it gets at least this many retries.
THROTTLE_RETRIES = 12
# A deploy changes a policy before its function, and makes functions one by one. So a call that is
# denied, or finds no target, gets at least this many retries, which take over a minute.
DEPLOY_RETRIES = 6
# No queue that a function reads has a lower `maxReceiveCount`.
LEAST_RECEIVES = 5
MAX_ID_CHARACTERS = 1024
# How long a run or a group is remembered, when work that belongs to it may still come.
# A message may wait for SQS's longest retention in a queue, and as long again in a DLQ.
DATA_RETENTION = 2 * SQS_RETENTION + DAY
LONGEST_MEMORY = 400 * DAY
LONGEST_WAIT = 366 * DAY
MAX_STORED = 10_000
MAX_LISTED = 10_000
MAX_BACKOFF = 300
LONGEST_RETRY_WAIT = 7 * DAY
# A message is dead-lettered or renewed by this age, because SQS would soon delete it in silence.
LONGEST_IN_QUEUE = SQS_RETENTION - DAY
# A FIFO message waits in its queue under a visibility timeout of at most this length. SQS counts
# its 12 hours from the time of the receive, so an hour is left to spare.
LONGEST_HIDING = SQS_MAX_VISIBILITY - 3600
ERROR_CHARACTERS = 1000
# Fits SNS, and leaves a failure record room for the error and for escaping.
HOP_BYTES = 240 * KB
# Above this, for one result or for a batch's, an object in S3 costs less than a row's write units.
ENTRY_BYTES = 8 * KB
# Entries of that size stay under the 400 KB of a row, and the 100 writes of a transaction.
ROW_ENTRIES = 40
# Each page has a partition key of its own, because one key takes only 1,000 KB a second.
PAGE_ITEMS = 1000
INLINE_MEMBERS_BYTES = 200 * KB
# The most objects that one hand-over copies, and the most pages that one invocation checks.
PAGES_AT_A_TIME = 50
CHECKED_PAGES = 200
# A group is frozen in sections, side by side. They are short, because one invocation may be given
# ten of them, and few, because each adds its tally to the group's head row.
SECTION_PAGES = 10
MAX_SECTIONS = 100
# How many chunks of a list are published at once. All at once, a long list would exceed SNS's
# quota, take Lambda concurrency from its own workers, and mix so many pages that no two results
# shared a row.
PUBLISHERS = 4
# Packs pass no topic and each makes its own row, so only Lambda's concurrency limits these.
PACK_PUBLISHERS = 16
# A chunk of a saved list holds one page at first, and in a long list up to this many.
CHUNK_PAGES = 5
# Packs are kept small enough that a list makes at least this many, which run in parallel.
LEAST_PACKS = 50
# A worker spends this long on a pack, and sends the rest back in packs that should take half of it.
PACK_SECONDS = 6
# What a function keeps back from its handler's time, to hand the results on.
HANDOVER_SECONDS = 15
