"""Hardware with no fabric service, described by a file."""
