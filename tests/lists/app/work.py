import fanfold


def same(event, context):
    return event


def listed(event, context):
    return list(fanfold.members(event))
