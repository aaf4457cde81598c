"""The handlers of `ff.Rows` and `ff.Objects`, which are bundled and called as a user's are.

The folder's name is no identifier, so that bundling does not take it for a part of this package.
"""

from fanfold.lists.readers.s3 import objects, rows

__all__ = ["objects", "rows"]
