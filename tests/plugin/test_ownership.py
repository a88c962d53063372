import os

import pytest

from extender.plugin.ownership import Ownership, StateFile
from extender.runtime.errors import UserError

SOME = Ownership(active=frozenset({3, 4}), owned=frozenset({4, 8}))


async def test_a_file_of_version_1_opens_whatever_keys_it_has_gained(tmp_path):
    text = '{"version":1,"boot":"b","active":[3,4],"owned":[4,8],"later":true}'
    (tmp_path / "partitions.json").write_text(text)
    assert await StateFile(tmp_path, "b").load() == SOME


async def test_ownership_outlasts_the_plugin_but_not_a_reboot(tmp_path):
    folder = tmp_path / "new" / "folder"
    assert await StateFile(folder, "first").load() is None
    await StateFile(folder, "first").save(SOME)
    assert await StateFile(folder, "first").load() == SOME
    assert await StateFile(folder, "second").load() == Ownership()


async def test_a_write_that_fails_leaves_the_old_state_whole(tmp_path, monkeypatch):
    store = StateFile(tmp_path, "b")
    await store.save(SOME)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        await store.save(Ownership())
    assert await store.load() == SOME


@pytest.mark.parametrize("content", [b"", b'{"version":1,"own', b"[]", b'{"version":1,"owned":7}'])
async def test_an_unreadable_file_is_set_aside(tmp_path, content):
    (tmp_path / "partitions.json").write_bytes(content)
    assert await StateFile(tmp_path, "b").load() is None
    assert (tmp_path / "partitions.unreadable").read_bytes() == content


async def test_a_later_version_stops_the_plugin_and_is_left_alone(tmp_path):
    (tmp_path / "partitions.json").write_text('{"version": 2}')
    with pytest.raises(UserError, match=r"partitions\.json has version 2"):
        await StateFile(tmp_path, "b").load()
    assert (tmp_path / "partitions.json").read_text() == '{"version": 2}'


async def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="set state_dir to a writable folder"):
        await StateFile(tmp_path / "file" / "state", "b").load()
