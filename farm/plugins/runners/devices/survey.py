"""Asks a device's shell what it is, and reads the answer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from farm.plugins.remote import FASTRPC_FILES, System
from farm.plugins.target_spec import TargetSpec

_CPUS = "/sys/devices/system/cpu"
BOOT_ID, _BOARD = "/proc/sys/kernel/random/boot_id", "/sys/firmware/devicetree/base/model"
_PI_THROTTLED = "/sys/devices/platform/soc/soc:firmware/get_throttled"
_COOLERS = "/sys/class/thermal/cooling_device"
# By the processor's family. Where a device has several, the first is its main one.
_SYSTEMS = {
    "x86": (
        System(TargetSpec("x86", 64, "android"), "/system/bin/linker64"),
        System(TargetSpec("x86", 64, "linux"), "/lib64/ld-linux-x86-64.so.2"),
        System(TargetSpec("x86", 64, "linux", triple="x86_64-linux-musl"), "/lib/ld-musl-x86_64.so.1"),
        System(TargetSpec("x86", 64, "osx"), "/usr/lib/dyld"),
    ),
    "arm": (
        System(TargetSpec("arm", 64, "android"), "/system/bin/linker64"),
        System(TargetSpec("arm", 32, "android"), "/system/bin/linker"),
        System(TargetSpec("arm", 64, "linux"), "/lib/ld-linux-aarch64.so.1"),
        System(TargetSpec("arm", 64, "linux", triple="aarch64-linux-musl"), "/lib/ld-musl-aarch64.so.1"),
        System(TargetSpec("arm", 32, "linux"), "/lib/ld-linux-armhf.so.3"),
        System(TargetSpec("arm", 32, "linux", triple="armv7-linux-musleabihf"), "/lib/ld-musl-armhf.so.1"),
        System(TargetSpec("arm", 64, "osx"), "/usr/lib/dyld"),
    ),
}
_FILES = (
    *(f"{_CPUS}/cpu[0-9]*/{name}" for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq", "cpufreq/scaling_governor")),
    *(f"{_CPUS}/cpu[0-9]*/cache/index[0-9]/{name}" for name in ("level", "type", "size")),
    *(f"{_COOLERS}*/type", _PI_THROTTLED, BOOT_ID, _BOARD, "/proc/meminfo"),
)
_PROPERTIES = ("ro.product.manufacturer", "ro.product.model")
_SYSCTLS = ("hw.model", "machdep.cpu.brand_string", "hw.ncpu", "hw.memsize", "hw.l1dcachesize", "hw.l2cachesize")
# Arm's part numbers, and those of Qualcomm's cores that are Arm's, in LLVM's names.
_PARTS = {
    "0x41": "c07:cortex-a7 c09:cortex-a9 c0f:cortex-a15 d03:cortex-a53 d04:cortex-a35 d05:cortex-a55 d07:cortex-a57 "
    "d08:cortex-a72 d09:cortex-a73 d0a:cortex-a75 d0b:cortex-a76 d0c:neoverse-n1 d0d:cortex-a77 d40:neoverse-v1 "
    "d41:cortex-a78 d44:cortex-x1 d46:cortex-a510 d47:cortex-a710 d48:cortex-x2 d49:neoverse-n2 d4d:cortex-a715 "
    "d4e:cortex-x3 d4f:neoverse-v2 d80:cortex-a520 d81:cortex-a720 d82:cortex-x4 d85:cortex-x925 d87:cortex-a725",
    "0x51": "001:oryon-1 800:cortex-a73 801:cortex-a53 802:cortex-a75 803:cortex-a55 804:cortex-a76 805:cortex-a55",
}
_ALIKE = 1.15  # a chip's cores of one kind differ by less in speed


def reading(patterns: Sequence[str]) -> str:
    """A command that prints the first line of each file, with no process started for any."""
    return f'for f in {" ".join(patterns)}; do v=; read -r v <"$f"; echo "$f=$v"; done 2>/dev/null'


def read_values(text: str) -> dict[str, str]:
    return {key: value.strip("\0 ") for key, _, value in (line.partition("=") for line in text.splitlines()) if value}


SCRIPT = f"""\
echo "uname=$(uname -sm)"
for f in {" ".join({each.loader: None for family in _SYSTEMS.values() for each in family})} \\
    {" ".join(FASTRPC_FILES)}; do
    [ -e $f ] && echo "$f=present"
done
[ -e /system/bin/getprop ] && for p in {" ".join(_PROPERTIES)}; do echo "$p=$(/system/bin/getprop $p)"; done
[ -e /usr/lib/dyld ] && for p in {" ".join(_SYSCTLS)}; do echo "$p=$(/usr/sbin/sysctl -n $p)"; done
{reading(_FILES)}
cat /proc/cpuinfo 2>/dev/null
"""


@dataclass(frozen=True)
class Core:
    number: int
    name: str
    speed: int  # only to compare with the device's others


def described(cores: Sequence[Core]) -> str:
    counts = Counter(core.name for core in sorted(cores, key=lambda core: -core.speed))
    return ", ".join(f"{count} x {name}" for name, count in counts.items())


def chosen_cores(cores: Sequence[Core], choice: str) -> list[Core]:
    """`choice` is big, little, all or a list such as 0,4-7. The little ones are the slowest kind, if there are two."""
    slowest = [core for core in cores if core.speed <= _ALIKE * min(each.speed for each in cores)]
    little = slowest if len(slowest) < len(cores) else []
    if choice[0].isdigit():
        spans = [(int(span.partition("-")[0]), int(span.rpartition("-")[2])) for span in choice.split(",")]
        is_valid = {end for span in spans for end in span} <= {core.number for core in cores}
        return [core for core in cores if is_valid and any(low <= core.number <= high for low, high in spans)]
    return {"all": list(cores), "little": little, "big": [core for core in cores if core not in little]}[choice]


def heat(path: str, value: str) -> int:
    """Rises as a file of `Survey.heat_files` shows more throttling."""
    if path == _PI_THROTTLED:
        return int(value, 16) & 0xE
    return -int(value) if path.endswith("freq") else int(value)


class Survey:
    def __init__(self, text: str) -> None:
        self._values = read_values(text)
        self.uname, self.boot_id = self._values.get("uname", ""), self._values.get(BOOT_ID)
        self._listed: dict[int, dict[str, str]] = {}
        fields: dict[str, str] = {}
        for key, value in re.findall(r"^([\w ]+?)\s*: (.*)$", text, re.MULTILINE):
            if key == "processor" and value.isdecimal():
                fields = self._listed[int(value)] = {}
            fields[key] = value.strip()

    @property
    def systems(self) -> tuple[System, ...]:
        machine = self.uname.rpartition(" ")[2]
        family = "x86" if machine == "x86_64" else "arm" if machine.startswith(("aarch64", "arm")) else ""
        return tuple(system for system in _SYSTEMS.get(family, ()) if system.loader in self._values)

    @property
    def has_dsp(self) -> bool:
        return any(file in self._values for file in FASTRPC_FILES)

    @property
    def model(self) -> str:
        maker, model = (self._values.get(name, "") for name in _PROPERTIES)
        phone = model if model.lower().startswith(maker.lower()) else f"{maker} {model}"
        return phone or self._values.get("hw.model") or self._values.get(_BOARD, "")

    @property
    def memory(self) -> int:
        in_kilobytes = re.search(r"\d+", self._values.get("/proc/meminfo", ""))
        return int(in_kilobytes[0]) << 10 if in_kilobytes else self._number("hw.memsize")

    def cores(self, allowed: Collection[int]) -> list[Core]:
        """With none `allowed`, the system cannot say, and a thread cannot be tied to a core."""
        if not allowed:
            return [Core(n, self._values.get(_SYSCTLS[1], "core"), 0) for n in range(self._number("hw.ncpu") or 1)]
        capacities, clocks = (
            {n: self._number(f"{_CPUS}/cpu{n}/{name}") for n in allowed}
            for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq")
        )
        speeds = capacities if len(set(capacities.values())) > 1 else clocks
        return [Core(n, self._core_name(n), speeds[n]) for n in sorted(allowed)]

    def caches(self, core: Core) -> tuple[int, ...]:
        sizes = {}
        for folder in (f"{_CPUS}/cpu{core.number}/cache/index{n}" for n in range(10)):
            size = re.fullmatch(r"(\d+)([KM])", self._values.get(f"{folder}/size", ""))
            if size and self._values.get(f"{folder}/type") != "Instruction":
                sizes[self._number(f"{folder}/level")] = int(size[1]) << (10 if size[2] == "K" else 20)
        return tuple(sizes[level] for level in sorted(sizes)) or tuple(filter(None, map(self._number, _SYSCTLS[4:])))

    def slows_when_idle(self, cores: Sequence[Core]) -> bool:
        governors = (self._values.get(f"{_CPUS}/cpu{core.number}/cpufreq/scaling_governor") for core in cores)
        return "hw.model" in self._values or any(name not in (None, "performance") for name in governors)

    def heat_files(self, cores: Sequence[Core]) -> dict[str, int]:
        """The files that show throttling, each with its `heat` on a cool device."""
        files = {_PI_THROTTLED: 0} if _PI_THROTTLED in self._values else {}
        for path, kind in self._values.items():
            if re.fullmatch(rf"{_COOLERS}\d+/type", path) and re.search(r"cpu|^Processor", kind):
                files[path.replace("/type", "/cur_state")] = 0
        # Android lowers the cores' ceilings from a service. Elsewhere a lower ceiling is the owner's choice.
        for folder in (f"{_CPUS}/cpu{core.number}/cpufreq" for core in cores if _PROPERTIES[1] in self._values):
            if highest := self._number(f"{folder}/cpuinfo_max_freq"):
                files[f"{folder}/scaling_max_freq"] = -highest
        return files

    def _number(self, key: str) -> int:
        return int(value) if (value := self._values.get(key, "")).isdecimal() else 0

    def _core_name(self, number: int) -> str:
        fields = self._listed.get(number, {})
        if "CPU part" not in fields:
            return " ".join(fields[key] for key in ("model name", "cpu family", "model") if key in fields) or "core"
        maker, part = fields.get("CPU implementer", ""), fields["CPU part"]
        named = re.search(rf"{re.escape(part[2:])}:(\S+)", _PARTS.get(maker, ""))
        return named[1] if named else f"part {part} of {maker}"
