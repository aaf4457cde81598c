import hashlib
import hmac
import os
from typing import Any

import fanfold


def verify(request: dict[str, Any]) -> bool:
    """A replayed request does no harm here, because a token's first answer wins."""
    body = request["body"].encode(errors="surrogateescape")
    expected = hmac.new(os.environ["SECRET"].encode(), body, hashlib.sha256).hexdigest()
    return hmac.compare_digest(request["headers"].get("x-signature", ""), expected)


def finish_job(answer: dict[str, str]) -> None:
    if "error" in answer:
        fanfold.resume(os.environ["OCR"], answer["token"], error=answer["error"])
    else:
        fanfold.resume(os.environ["OCR"], answer["token"], answer["text"])
