"""Reads the frozen files, and compares with them in a way that allows additions."""

from pathlib import Path

import yaml

RELEASES = ("v0.1", "v0.2")
FOLDER = Path(__file__).parent / "v0.1"


def frozen(name, release="v0.1"):
    return yaml.safe_load((FOLDER.parent / release / name).read_text())


def leaves(document, path=()):
    """Each value that is no mapping, by its path of keys."""
    if not isinstance(document, dict):
        return {path: document}
    return {
        place: leaf
        for key, value in document.items()
        for place, leaf in leaves(value, (*path, key)).items()
    }


def lost(old, new, path=""):
    """The places at which the new document no longer says what the old one did."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            place
            for key in old
            for place in (
                lost(old[key], new[key], f"{path}.{key}") if key in new else [f"{path}.{key}"]
            )
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for pair in zip(old, new, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if old == new else [f"{path}: {old!r} became {new!r}"]
