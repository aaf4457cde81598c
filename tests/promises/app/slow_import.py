import os
import time

from .notes import note

# Longer than the handler's timeout, and than the ten seconds that Lambda gives to start-up.
time.sleep(11)
note(f"imports of {os.environ['NAME']}")


def same(event, context):
    return event
