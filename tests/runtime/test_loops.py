import asyncio
import weakref

import pytest

from extender.runtime.loops import Transient, for_each


class Item:
    async def fail(self):
        raise Transient


async def test_items_that_failed_are_freed_without_the_collector(no_collector):
    items = [Item() for _ in range(3)]
    alive = weakref.WeakSet(items)
    with pytest.raises(Transient):
        await for_each(items, Item.fail)
    items.clear()
    await asyncio.sleep(0)
    assert not alive
