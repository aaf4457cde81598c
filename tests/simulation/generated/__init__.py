"""Programs that are nested at random, run for months by an operator, and checked by a model."""
