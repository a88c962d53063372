"""What `fabricfit demo` plays. A scenario is a module with a tuple of acts."""

from extender.lab.scenarios import reported

ACTS = (*reported.ACTS,)
