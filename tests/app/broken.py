import importlib

# An import statement would fail the preview.
a_module_that_is_not_there = importlib.import_module("a_module_that_is_not_there")


def handle(event, context):
    return a_module_that_is_not_there
