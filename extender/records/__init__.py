"""The annotation formats, and how API objects become the core's nodes and pods."""
