"""Who belongs to a gang, and where all of it fits."""
