import json

import pytest
import yaml

from extender.lab import h100
from extender.plugin.backends.file.backend import FileBackend
from extender.records.topology import Topology
from extender.runtime.errors import UserError

TYPED = """\
# Two bridged cards.
version: 1
resource: example.com/gpu
deviceNodes: [/dev/ctl]
variables: {MODE: fast}
devices:
  - {id: 0, pci: 0000:19:00.0, deviceNodes: [/dev/gpu0], variables: {VISIBLE: 0}}
  - {id: 1, pci: 3B:00.0, deviceNodes: [/dev/gpu1, /dev/ctl], variables: {VISIBLE: 1}}
  - {id: 2, withheld: no fan}
meshes:
  - {cells: [[0], [1]], sizes: [1, 2]}
"""


def opened(folder, content, resource=None):
    path = folder / "node.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return FileBackend(path, resource)


@pytest.mark.parametrize("text", [json.dumps(h100(), indent="\t"), yaml.safe_dump(h100())])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_a_file_loads_however_it_was_saved(tmp_path, text, encoding, newline):
    backend = opened(tmp_path, text.replace("\n", newline).encode(encoding))
    assert (await backend.discover()).topology == Topology.from_document(h100())
    edits = backend.container_edits(["0"])
    assert not (edits.variables or edits.device_nodes)


async def test_a_file_may_add_device_nodes_variables_and_faults(tmp_path):
    backend = opened(tmp_path, TYPED, resource="example.com/other")
    discover, edits = await backend.discover(), backend.container_edits(["0", "1"])
    assert discover.topology.resource == "example.com/other"
    assert [device.pci for device in discover.topology.devices[:2]] == [
        "0000:19:00.0",
        "0000:3b:00.0",
    ]
    assert discover.withheld == {"2": "no fan"}
    assert edits.variables == {"MODE": "fast", "VISIBLE": "0,1"}
    assert edits.device_nodes == ["/dev/ctl", "/dev/gpu0", "/dev/gpu1"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "is empty"),
        ("devices: [", "neither JSON nor YAML"),
        (TYPED.replace("version: 1", "version: 2"), "has version 2"),
        (TYPED.replace("version: 1", ""), "has no version"),
        (TYPED.replace("meshes", "meshs"), "lists no valid set"),
        (TYPED.replace("[1]]", "[9]]"), "names device '9'"),
        (TYPED.replace("[/dev/ctl]", "/dev/ctl"), "deviceNodes"),
        (TYPED.replace("example.com/gpu", "gpu"), "such as nvidia.com/gpu"),
        (TYPED.replace("id: 2", "id: 'a,b'"), "comma"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, complaint):
    with pytest.raises(UserError, match=rf"node\.yaml .*{complaint}"):
        opened(tmp_path, content)


async def test_the_file_is_followed_and_a_bad_edit_blocks_the_node_until_it_is_mended(tmp_path):
    backend = opened(tmp_path, TYPED)
    good = (await backend.discover()).topology
    (tmp_path / "node.yaml").write_text("devices: [")
    discover = await backend.discover()
    assert (discover.topology, discover.withheld) == (good, {"2": "no fan"})
    assert "node.yaml is neither" in discover.blocked
    (tmp_path / "node.yaml").write_text(json.dumps(h100()))
    discover = await backend.discover()
    assert (len(discover.topology.devices), discover.blocked) == (8, None)
