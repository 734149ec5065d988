"""Runs an x86-64 Mach-O program on Linux, with glibc's functions in place of those of libSystem that mean the same."""

import ctypes
import mmap
import os
import signal
import sys

import lief

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
WORD = ctypes.c_long


def apple_mmap(at, size, access, flags, file, offset):
    assert flags == 0x1002
    return libc.mmap(WORD(at), WORD(size), access, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, WORD(0))


def apple_signal(number, handler):
    """A guard page raises SIGBUS there, which is 10."""
    return libc.signal({10: signal.SIGSEGV}[number & 0xFF], WORD(handler))


SHIMS = {
    "mmap": ctypes.CFUNCTYPE(*[WORD] * 3, *[ctypes.c_int] * 3, WORD)(apple_mmap),
    "signal": ctypes.CFUNCTYPE(*[WORD] * 3)(apple_signal),
    "sysconf": ctypes.CFUNCTYPE(WORD, ctypes.c_int)(lambda name: {58: 2}[name]),
    "syslog": ctypes.CFUNCTYPE(None)(lambda: None),
    "__bzero": libc.bzero,
    "yld_stub_binder": libc.abort,  # everything is bound at once
}

program = lief.MachO.parse(sys.argv[1]).at(0)
segments = [each for each in program.segments if each.name not in ("__PAGEZERO", "__LINKEDIT")]
size = max(each.virtual_address + each.virtual_size for each in segments) - program.imagebase
memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
slide = ctypes.addressof(ctypes.c_char.from_buffer(memory)) - program.imagebase
for each in segments:
    ctypes.memmove(each.virtual_address + slide, bytes(each.content), len(each.content))
for each in program.relocations:
    WORD.from_address(each.address + slide).value += slide
for each in program.dyld_info.bindings:
    if each.binding_class != lief.MachO.DyldBindingInfo.CLASS.WEAK:
        name = each.symbol.name[1:]
        found = ctypes.cast(SHIMS.get(name) or libc[name], ctypes.c_void_p).value
        WORD.from_address(each.address + slide).value = found + each.addend
words = (ctypes.c_char_p * len(sys.argv))(*map(os.fsencode, sys.argv[1:]))
main = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(program.entrypoint + slide)
os._exit(main(len(sys.argv) - 1, words))
