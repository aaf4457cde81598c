"""The Python and the platform that a zip is built for."""

import re
import sys
import sysconfig
from dataclasses import dataclass

from .errors import BundleError

_CPUS = {"arm64": "aarch64", "x86_64": "x86_64"}


@dataclass(frozen=True)
class BuildTarget:
    minor: int
    """The 13 of Python 3.13."""
    platform: str
    is_host: bool

    @classmethod
    def of(cls, runtime: str, architecture: str, for_host: bool) -> "BuildTarget":
        version = re.fullmatch(r"python3\.(\d+)", runtime)
        if not version:
            raise BundleError(
                f'runtime is "{runtime}", but must be a Python, such as "python3.13".'
            )
        if architecture not in _CPUS:
            raise BundleError(f'architecture is "{architecture}", but must be "arm64" or "x86_64".')
        if for_host:
            return cls(sys.version_info.minor, sysconfig.get_platform(), is_host=True)
        # From 3.12 Lambda runs Amazon Linux 2023. Before, glibc is 2.26, and uv offers 2.17.
        glibc = "2_34" if int(version[1]) >= 12 else "2_17"
        return cls(int(version[1]), f"{_CPUS[architecture]}-manylinux_{glibc}", is_host=False)

    @property
    def uv_options(self) -> list[str]:
        other = [f"--python-version=3.{self.minor}", f"--python-platform={self.platform}"]
        return [f"--python={sys.executable}", *([] if self.is_host else other)]

    def __str__(self) -> str:
        return f"Python 3.{self.minor} on {'this machine' if self.is_host else self.platform}"
