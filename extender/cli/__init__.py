"""The fabricfit command."""
