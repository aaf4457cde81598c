"""Estimates what a program costs, by counting the calls of a simulated run."""
