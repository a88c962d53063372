"""Checks a node before the plugin is installed on it. It changes nothing."""
