"""A Pulumi program and fanfold's runtime, run in this process against a model of AWS."""
