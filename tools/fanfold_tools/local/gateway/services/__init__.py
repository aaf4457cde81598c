"""Corrects MiniStack's services where they differ from AWS."""
