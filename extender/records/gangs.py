"""Finds the gang that a pod belongs to."""

from collections.abc import Mapping

from extender.core.pod import Gang

NAME = "fabricfit.io/gang"
SIZE = "fabricfit.io/gang-size"


def read_gang(
    namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Gang | None:
    name = annotations.get(NAME)
    if not name:
        return None
    size = annotations.get(SIZE, "").strip()
    return Gang(f"{namespace}/{name}", int(size) if size.isdecimal() else None, "fabricfit")
