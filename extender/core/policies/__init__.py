"""What is done for a group that waits. A policy reads the ledger and yields actions.

`reconcile.py` has their order. The extender, `fabricfit defrag` and the simulator all run these.
"""
