"""`fabricfit demo`. Only `command` may be imported without the lab extra."""
