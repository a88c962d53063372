"""What `fabricfit demo` plays. A scenario is a module with a tuple of acts."""

from extender.lab.scenarios import racks, reported

ACTS = (*racks.ACTS, *reported.ACTS)
