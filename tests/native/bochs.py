"""Runs a static x86-64 program on Bochs, which emulates AVX-512 VNNI where qemu does not.

Usage: bochs.py PROGRAM ARGUMENT. There is no operating system, so no files and no threads.
What the program writes is printed, and its exit status is lost.
"""

import os
import re
import struct
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

MIB = 1 << 20
PAGE_TABLES, STACK, HEAP, END = 1 * MIB, 4 * MIB - 4096, 16 * MIB, 128 * MIB
SETTINGS = f"""
cpu: model=corei7_icelake_u, reset_on_triple_fault=0, ips=1000000000
memory: guest={END // MIB}, host={END // MIB}
romimage: file=rom
optramimage1: file=ram, address={PAGE_TABLES:#x}
display_library: term
port_e9_hack: enabled=1
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: log
"""


def lay_out(program, argument):
    """The memory as Linux would set it up, and the program's entry point."""
    ram = bytearray(HEAP)

    def put(address, *words):
        struct.pack_into(f"<{len(words)}Q", ram, address, *words)

    put(PAGE_TABLES, PAGE_TABLES + 0x1003)
    put(PAGE_TABLES + 0x1000, PAGE_TABLES + 0x2003)
    put(PAGE_TABLES + 0x2000, *(page | 0x83 for page in range(0, END, 2 * MIB)))

    entry, headers, count = struct.unpack_from("<24xQQ16xH", program)
    for header in range(headers, headers + 56 * count, 56):
        kind, offset, address, size = struct.unpack_from("<I4xQQ8xQ", program, header)
        if kind == 1:
            ram[address : address + size] = program[offset : offset + size]

    text = STACK + 2048
    ram[text : text + len(argument)] = argument.encode()
    # argc, argv and no environment, then AT_PHDR, AT_PHNUM, AT_PAGESZ and AT_RANDOM.
    put(STACK, 2, text, text, 0, 0, 3, 4 * MIB + headers, 5, count, 6, 4096, 25, text)
    return ram[PAGE_TABLES:], entry


def main(program, argument):
    ram, entry = lay_out(Path(program).read_bytes(), argument)
    places = {"PAGE_TABLES": PAGE_TABLES, "STACK": STACK, "HEAP": HEAP, "ENTRY": entry}
    source = Path(__file__).absolute().with_name("bare_machine.S")
    with TemporaryDirectory() as folder:

        def run(*command, **options):
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)

        Path(folder, "ram").write_bytes(ram)
        Path(folder, "settings").write_text(SETTINGS)
        defines = (f"-D{name}={value}" for name, value in places.items())
        run("gcc", "-c", source, *defines, "-o", "rom.o", check=True)
        run("objcopy", "-O", "binary", "-j", ".text", "rom.o", "rom", check=True)
        dialogue = {"input": "continue\nquit\n", "env": os.environ | {"TERM": "dumb"}}
        done = run("bochs", "-q", "-f", "settings", **dialogue, timeout=500)
    # Debian's Bochs starts in its debugger, which shows the last instruction when the machine ends.
    printed = re.search(r"continue\n(.*?)\(0\)\.", done.stdout, re.DOTALL)
    if not printed:
        sys.exit(done.stdout + done.stderr)
    print(printed[1], end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
