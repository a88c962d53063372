"""Tells which account of an object is the later, where a watch and fresh reads both give one.

A resourceVersion alone cannot tell, since a restore of etcd turns it back. So the answer to a read
replaces whatever was known when it was asked for, and versions decide only against later news.
"""


class OrderedSink:
    """`put(obj, asked)` takes the `mark()` from before the read. A watch leaves `asked` out."""

    def __init__(self) -> None:
        self._news = 0
        self._listed = 0

    def mark(self) -> int:
        return self._news

    def before_list(self) -> None:
        """The watch's list, and the events that follow it, are asked for now."""
        self._listed = self._news

    def _stamp(self) -> int:
        self._news += 1
        return self._news

    def _came_after(self, stamp: int, asked: int | None) -> bool:
        return stamp > (self._listed if asked is None else asked)
