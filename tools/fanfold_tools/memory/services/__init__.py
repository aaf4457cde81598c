"""The AWS services, as their boto3 clients look.

An operation is a method with boto3's name and parameters. Before them it takes `caller`: the
function that makes the call, or None for a test or an operator, who meet no faults.
"""
