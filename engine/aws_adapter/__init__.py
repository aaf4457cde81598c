"""A `pulumi-resource-aws` for the emulator: pulumi-aws's names in front of Pulumi's bridge."""


class Refused(ValueError):
    """Something that the adapter does not know, or must not do."""
