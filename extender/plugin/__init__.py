"""The per-node device plugin: describes the node, allocates valid sets, activates them."""
