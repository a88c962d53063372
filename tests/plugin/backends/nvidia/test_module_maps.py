import json

import pytest

from extender.plugin.backends.nvidia.module_maps import choose_map
from extender.plugin.backends.nvidia.problem import Problem
from tests.doubles.sysfs import SERVERS

WANTED = {"0000:19:00.0": 2, "0000:3b:00.0": 1}
SWAPPED = {"0000:19:00.0": 1, "0000:3b:00.0": 2}
SMI = """
==============NVSMI LOG==============

Attached GPUs                             : 3
GPU 00000000:02:00.0
    Module Id                             : N/A
GPU 00000000:19:00.0
    Product Name                          : NVIDIA H100 80GB HBM3
    GPU Part Number                       : 2330-885-A1
    Platform Info
        Module Id                         : 2
    PCI
        Bus Id                            : 00000000:19:00.0

GPU 00000000:3B:00.0
    Module ID                             : 1
"""


def choose(folder, files, product="PowerEdge XE9680", addresses=WANTED):
    for name, content in files.items():
        text = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return choose_map(folder, product, list(addresses)).modules


@pytest.mark.parametrize(
    "content",
    [
        '{"00000000:19:00.0": "2", "00000000:3B:00.0": "1"}',
        '\ufeff{\r\n\t"19:00.0": 2,\r\n\t" 3b:00.0 ": 1.0\r\n}\r\n',
        '{"0000:19:00.0": 2, "0000:3b:00.0": 1,}',
        "# rack 7\n0000:19:00.0: 2\n0000:3b:00.0: ' 01'\n",
        json.dumps(WANTED).encode("utf-16"),
        SMI,
        SMI.replace("\n", "\r\n").encode("utf-16"),
        "root@hgx:~# nvidia-smi -q | grep -iE '^GPU|module id'\n"
        "GPU 00000000:19:00.0\n Module Id : 2\nGPU 00000000:3B:00.0\n Module Id : 1",
    ],
)
def test_a_map_loads_however_it_was_saved(tmp_path, content):
    assert choose(tmp_path, {"map": content}) == WANTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no entries"),
        ("[1, 2]", "must hold one mapping"),
        ('{"gpu0": 1}', "'gpu0' is not a PCI address"),
        ('{"19:00.0": "two"}', "0000:19:00.0 has 'two' for its module id"),
        ('{"19:00.0": true, "3b:00.0": 2}', "0000:19:00.0 has True for its module id"),
        ('{"19:00.0": 1, "3b:00.0": 1}', "module id 1 to two GPUs"),
        ('{"19:00.0": 1, "0000:19:00.0": 2}', "two module ids"),
        ('{"19:00.0": 1}', "lacks 0000:3b:00.0"),
        ("GPU 00000000:19:00.0\n    Module Id : N/A\n", "has 'N/A' for its module id"),
    ],
)
def test_a_bad_map_is_refused_with_its_file_and_its_fault(tmp_path, content, message):
    with pytest.raises(Problem, match=message) as refusal:
        choose(tmp_path, {"rack-7": content})
    assert "rack-7" in refusal.value.cause


@pytest.mark.report(38)
@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("files", [{"fleet.json": SERVERS}, SERVERS])
def test_one_file_or_folder_serves_a_mixed_fleet(tmp_path, files, server):
    assert choose(tmp_path, files, addresses=SERVERS[server]) == SERVERS[server]


@pytest.mark.report(38)
def test_maps_that_fit_alike_and_disagree_are_refused_until_one_has_the_products_name(tmp_path):
    with pytest.raises(Problem, match=r"disagree.*'PowerEdge XE9680'"):
        choose(tmp_path, {"a.json": WANTED, "b.json": SWAPPED})
    assert choose(tmp_path, {"poweredge-xe9680.yaml": WANTED}) == WANTED


def test_a_map_named_after_the_product_is_the_only_one_tried(tmp_path):
    with pytest.raises(Problem, match="lacks"):
        choose(tmp_path, {"fleet": {"PowerEdge XE9680": {"19:00.0": 1}, "other": SWAPPED}})


def test_a_typo_stops_only_the_model_whose_file_has_it(tmp_path):
    files = {"a.json": WANTED, "broken.json": "{", "..data": "x"}
    assert choose(tmp_path, files) == WANTED
    with pytest.raises(Problem, match=r"broken\.json"):
        choose(tmp_path, files, product="Broken")
