"""Keeps private keys, cloud credentials and infrastructure state out of a zip."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from .errors import BundleError

# Each pattern wants the secret itself, so that code which only names one still ships. Each
# starts with plain text, which keeps the search through a large file quick.
_AWS_SECRET = rb"[\"']?\s{0,9}[=:]\s{0,9}[\"']?(?![\w/+]{0,33}EXAMPLE)[A-Za-z0-9/+]{40}(?![\w/+])"
_BY_CONTENT = {
    "a private key": (
        # PEM, also where a JSON or Python string holds it.
        rb"PRIVATE KEY(?: BLOCK)?-----(?:[\s\"']|\\[rn]){0,99}"
        rb"(?:[A-Za-z0-9+/]{32}|(?:Proc-Type|Version|Comment): )",
        rb"PuTTY-User-Key-File-\d: ",
        rb"AGE-SECRET-KEY-1[A-Z0-9]{58}",
        rb"client-key-data\"?: \"?[A-Za-z0-9+/]{32}",  # a kubeconfig
        # DER: PKCS #8, RSA, an elliptic curve, and PKCS #12.
        rb"(?s)\A\x30(?:\x82..|\x81.|.)\x02\x01"
        rb"(?:\x00\x30.\x06|\x00\x02[\x81\x82]|\x01\x04[\x20\x30\x42]|\x03\x30[\x80\x82])",
        rb"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",  # a key in a Java key store
    ),
    "cloud credentials": (
        rb"secret_access_key" + _AWS_SECRET,
        rb"SECRET_ACCESS_KEY" + _AWS_SECRET,
        rb"ecretAccessKey" + _AWS_SECRET,
        rb"AKIA[A-Z0-9]{16}(?<!EXAMPLE),[A-Za-z0-9/+]{40}",  # the CSV file from AWS's console
        rb"\"(?:client_secret|clientSecret)\"\s{0,9}:\s{0,9}\"(?=[^\"]{0,99}\d)[\w~.+/=-]{24}",
        rb"AccountKey=[A-Za-z0-9+/]{86}==",  # Azure storage
    ),
    "a package index's password, for which a requirements file can say ${VARIABLE}": (
        rb"index-url[\"' =]{1,5}https?://[^\s/:@]{0,99}:[^\s/@$<{]{12,4096}@",
        rb"git\+https://(?:[^\s/:@]{0,99}:)?[^\s/:@$<{]{20,999}@",
    ),
    "infrastructure state": (
        rb"(?s)\"terraform_version\"\s{0,9}:.{0,200}\"lineage\"\s{0,9}:",
        rb"(?s)\"manifest\"\s{0,9}:\s{0,9}\{.{0,200}\"magic\"\s{0,9}:",  # Pulumi
    ),
}
# For formats that are encrypted, or that only their name gives away.
_BY_NAME = {
    "a private key": ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key", "*.p12", "*.pfx"),
    "cloud credentials": ("credentials", "credentials.json"),
    "infrastructure state": ("*.tfstate", "*.tfstate.*", "*.tfplan"),
}
_PUBLIC = re.compile(rb"-----BEGIN (CERTIFICATE|[A-Z ]*PUBLIC KEY( BLOCK)?)-----")


def refuse_secrets(files: Iterable[tuple[Path, bytes]]) -> None:
    """Name every file that holds a secret, and never quote it."""
    found = [
        f"  {file}: {kind}\n" for file, content in files if (kind := _secret_in(file.name, content))
    ]
    if found:
        raise BundleError(
            "These files look secret, and anyone who may read the function could download them:\n"
            f"{''.join(found)}Move them away, or list them under [tool.fanfold] in a "
            'pyproject.toml in or above the bundled folder: exclude = ["name"] leaves one out, '
            'and allow_secrets = ["name"] ships it.'
        )


def _secret_in(name: str, content: bytes) -> str | None:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell's `>` saves text
        content = content.decode("utf-16", "replace").encode()
    for kind, patterns in _BY_CONTENT.items():
        if any(re.search(pattern, content) for pattern in patterns):
            return kind
    for kind, names in _BY_NAME.items():
        if any(fnmatchcase(name.lower(), each) for each in names) and not _PUBLIC.search(content):
            return kind
    return None
