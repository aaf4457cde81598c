from typing import Any

import fanfold

from . import outside


def ask(document: dict[str, str]) -> None:
    outside.mail_reviewer(document["title"], fanfold.current().token)


def decide(answer: dict[str, Any]) -> dict[str, Any]:
    """The run's result. The text is left out unless the reviewer answered `true`."""
    document = answer["input"]
    if answer["result"] is True:
        return {"approved": True, **document}
    return {"approved": False, "title": document["title"]}
