"""Chooses the node and the set, by how long the pods around it are likely to run."""
