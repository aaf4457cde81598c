"""Refuses an update that would delete work.

The stack's state says what is deployed, and the program says what stays. Only if something that
can hold work would go is AWS asked, through the keeper of the component that it belongs to.
"""
