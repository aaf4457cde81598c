"""Corrects S3: MiniStack ignores the Range of a request for one version of an object."""

from fanfold_tools.local.gateway.formats import Json, Response
from fanfold_tools.local.gateway.ministack_internals import s3

_get_object = s3._get_object


def install() -> None:
    s3._get_object = get_object


def get_object(bucket: str, key: str, headers: Json, query: Json | None = None) -> Response:
    status, answered, body = _get_object(bucket, key, headers, query)
    if status != 200 or "range" not in headers:
        return status, answered, body
    if (span := s3._parse_range(headers["range"], len(body))) is None:
        refusal: Response = s3._error("InvalidRange", "The range is outside the object.", 416)
        return refusal
    first, last = span
    # A checksum would be that of the whole object.
    kept = {name: text for name, text in answered.items() if "checksum" not in name.lower()}
    kept["Content-Length"] = str(last - first + 1)
    kept["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
    return 206, kept, body[first : last + 1]
