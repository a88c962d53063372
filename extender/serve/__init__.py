"""Assembles the extender, the outside integrations and the page into one process."""
