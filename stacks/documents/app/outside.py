"""Stand-ins for an OCR service and for mail. They only print what they were asked for.

Real ones would not log a token, because it is what an answer is trusted by.
"""


def submit_scan(scan: str, token: str) -> None:
    """The service later posts `{"token", "text"}` or `{"token", "error"}` to the webhook."""
    print(f"Reading {scan!r} under the token {token}")


def mail_reviewer(title: str, token: str) -> None:
    print(f"To approve {title!r}, run: fanfold resume approval {token} true")
