"""The Kubernetes API as raw JSON: list and watch, bind, patch, evict and events."""
