"""The errors that stop a preview."""


class BundleError(ValueError):
    """A folder that cannot be made into a Lambda function's code."""


class HandlerNotFoundError(BundleError):
    """A handler's path that leads to no function."""
