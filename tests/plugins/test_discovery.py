import subprocess
import sys

import pytest

from farm.compiler.errors import HalideError
from farm.plugins import discovery
from farm.plugins.target_names import parse_target


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a distribution with one plugin visible."""

    def forget():
        discovery._entry_points.cache_clear()
        discovery._load.cache_clear()
        sys.modules.pop("acme_plugin", None)

    def install(group, source):
        info = tmp_path / "acme-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\nriscv = acme_plugin:plugin\n")
        (tmp_path / "acme_plugin.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    yield install
    forget()


def test_anyones_back_end_is_found(install):
    with pytest.raises(HalideError, match=r"No back end for the architecture riscv.*arm, hexagon, wasm, x86"):
        discovery.backend_for(parse_target("riscv-64-linux"))
    install("farm.backends", "class plugin:\n    examples = machine = runtime = link = 'mine'")
    assert discovery.backend_for(parse_target("riscv-64-linux")).link == "mine"
    assert list(discovery.backends()) == ["arm", "hexagon", "riscv", "wasm", "x86"]


@pytest.mark.parametrize("group", ["farm.backends", "farm.runners"])
@pytest.mark.parametrize(
    ("source", "cause"), [("1 / 0", "ZeroDivisionError"), ("raise SystemExit", "SystemExit"), ("plugin = 3", "lacks")]
)
def test_a_broken_plugin_is_named_and_spoils_nothing_else(install, group, source, cause):
    install(group, source)
    find = discovery.backend_for if group == "farm.backends" else discovery.runner_for
    with pytest.raises(discovery.PluginError, match=f"'riscv'.*acme_plugin.*{cause}.*uninstall acme"):
        find(parse_target("riscv-64-linux"))
    assert find(parse_target("host")) is not None
    assert "arm-64-linux" in discovery.example_targets()
    assert [cause in text for text in discovery.broken_plugins()] == [True]


@pytest.mark.parametrize("group", ["farm.backends", "farm.runners"])
def test_a_plugin_whose_methods_fail_spoils_nothing_else(install, group):
    install(group, "class Plugin:\n    def __getattr__(self, name): return lambda *_: 1 / 0\nplugin = Plugin()")
    assert discovery.runner_for(parse_target("host")).name == "native"
    assert "arm-64-linux" in discovery.example_targets()
    assert ["ZeroDivisionError" in text for text in discovery.broken_plugins()] == [True]


def test_describing_a_target_loads_neither_llvm_nor_other_plugins():
    script = """
import sys
from farm.plugins import discovery, target_names
target = target_names.parse_target("arm-64-linux")
discovery.backend_for(target).machine(target)
print([name for name in ("llvmlite", "wasmtime", "farm.targets.x86", "farm.targets.arm") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['farm.targets.arm']\n"
