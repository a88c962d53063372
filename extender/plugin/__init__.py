"""The per-node device plugin: describes the node, guards allocation, activates sets."""
