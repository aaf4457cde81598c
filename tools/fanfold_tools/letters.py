"""Moved to `fanfold_tools.operations.dead_letter_formats`."""

from typing import Any

from fanfold_tools.operations import DeadLetter, dead_letter_formats
from fanfold_tools.operations.manifests import read_manifest

__all__ = ["DeadLetter", "read_letter"]


def read_letter(manifest: Any, *rest: Any) -> DeadLetter:
    return dead_letter_formats.read_letter(read_manifest(manifest), *rest)
