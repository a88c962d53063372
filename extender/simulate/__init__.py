"""Replays job traces through fabricfit's placement and through its peers'."""
