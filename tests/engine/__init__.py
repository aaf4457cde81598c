"""Tests under the real Pulumi engine. `make test-engine` runs them."""
