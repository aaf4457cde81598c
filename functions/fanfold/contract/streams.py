"""What an `ff.Stream` trigger and its function must agree on."""

from typing import Generic, NamedTuple

from fanfold.contract.codec import digest
from fanfold.contract.configs import Text
from fanfold.contract.names import RESERVED

COPIER = f"{RESERVED}stream"
# Where Lambda puts a batch that it has given up. The prefix is AWS's choice.
KEPT_BATCHES = "aws/lambda/"
# The most keys that the function can look up in one call.
STREAM_BATCH = 100
STARTS = "streams/"
# The function logs this word, with the ARN of a stream or of its queue, while it is behind with
# that. Lambda tells nobody its position in a stream, so an update looks for these lines.
BEHIND = "behind"
# It logs this word, with a stream's digest and a sequence number, when it has finished a batch.
COPIED_UP_TO = "copied_up_to"
# A record's time is approximate, and comes from another clock than that of S3 or of a function.
CLOCK_MARGIN = 60


class StreamConfig(NamedTuple, Generic[Text]):
    copied: Text  # before a FIFO worker, the table of the changes that it has been sent; else ""


def table_of(stream_arn: str) -> str:
    """The table's ARN, which stays the same when the table gets a new stream."""
    return stream_arn.partition("/stream/")[0]


def start_key(table_arn: str) -> str:
    """An empty object in the component's bucket, whose age is that of the table's trigger."""
    return STARTS + digest(table_arn)
