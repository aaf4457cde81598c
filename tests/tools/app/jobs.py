import fanfold


def start(event):
    if event == "fail":
        raise fanfold.Fail(event)
    return fanfold.current().token


def answers(event):
    return [each["result"] for each in fanfold.members(event)]
