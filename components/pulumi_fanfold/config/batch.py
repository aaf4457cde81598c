"""`ff.Batch`: a handler that takes many payloads in one call."""

from pulumi_fanfold.config.handler import Handler


class Batch(Handler):
    """A `worker` whose function gets a list of up to `batch_size` payloads, 10 by default.

    It returns nothing, or a list of the same length, in which an exception fails that item alone.
    `timeout` and `rate` are for the call. It takes the same arguments as `ff.Handler`.

    Example:
        insert = ff.Batch("app/rows.insert", batch_size=500, batch_window="1m")
        ff.BufferedWorker("write", insert)
    """
