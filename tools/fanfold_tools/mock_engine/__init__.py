"""Runs a Pulumi program with no Pulumi CLI."""

ACCOUNT = "123456789012"
