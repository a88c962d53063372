"""What the plugin knows about each kind of hardware."""
