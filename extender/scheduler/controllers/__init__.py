"""The background work of the leader. scheduler/manager.py lists it all."""
