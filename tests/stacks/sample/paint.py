"""A module that reads its environment as it is imported, and keeps something between calls."""

import itertools
import os

COLOUR = os.environ["COLOUR"]
_calls = itertools.count(1)


def colour(event, context):
    return [COLOUR, next(_calls)]
