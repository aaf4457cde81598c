def say(event, context):
    print(event)
