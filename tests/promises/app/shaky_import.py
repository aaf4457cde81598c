import os

from .notes import note

if note(f"imports of {os.environ['NAME']}") == 1:
    raise ConnectionError("the parameter store did not answer")


def same(event, context):
    return event
