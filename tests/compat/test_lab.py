"""Programs that were written against `extender.lab` can still make the same calls."""

import inspect

from extender import lab
from tests.compat.frozen import frozen

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def offered():
    """Each function, class and public method, by name."""
    for name in lab.__all__:
        yield name, (thing := getattr(lab, name))
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            members = inspect.getmembers(thing)
            yield from ((f"{name}.{key}", each) for key, each in members if key[0] != "_")


def parameters(thing):
    """Those that can be given by position, and those that can be given only by name."""
    is_written = inspect.isfunction(thing.__init__ if inspect.isclass(thing) else thing)
    found = inspect.signature(thing).parameters.values() if is_written else ()
    return (
        [each.name for each in found if each.kind in _BY_POSITION],
        [each.name for each in found if each.kind is each.KEYWORD_ONLY],
    )


def test_each_function_and_method_keeps_its_parameters():
    things = dict(offered())
    for name, (by_position, by_name) in frozen("lab.yaml", "v0.2").items():
        first, others = parameters(things[name])
        assert first[: len(by_position)] == by_position, name
        assert set(by_name) <= {*first, *others}, name
