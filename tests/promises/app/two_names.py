from two_names_errors import Bad

from . import two_names_errors


def catch(event, context):
    try:
        raise two_names_errors.Bad
    except Bad:
        return "caught"
