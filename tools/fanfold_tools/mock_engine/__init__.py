"""Runs a Pulumi program with no Pulumi CLI."""

ACCOUNT = "123456789012"

STAND_IN_DOMAIN = "stand-in.invalid"
"""Ends every host name that is invented. No name under .invalid ever resolves."""
