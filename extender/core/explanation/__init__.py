"""Why a pod waits, what is in its way, and what would let it run."""
