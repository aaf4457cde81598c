"""What goes into a function's zip. The rest of fanfold needs only these names."""

from .bundle import Bundle, build
from .sources import BundleError, Source, locate, source_files

SOURCE_VARIABLE = "FANFOLD_SOURCE"
"""In a stack that is not built for Lambda, each handler's function holds `Source.path` here."""

__all__ = ["SOURCE_VARIABLE", "Bundle", "BundleError", "Source", "build", "locate", "source_files"]
