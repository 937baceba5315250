"""Samples where threads are, as `perf record -e cpu-clock` does, for machines that have no perf."""

import ctypes
import mmap
import os
import platform
import struct
from collections import Counter

PERIOD_NANOSECONDS = 200_000
RING_BYTES = 64 * mmap.PAGESIZE
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
SOFTWARE, CPU_CLOCK, SAMPLE_ADDRESS, SAMPLE_RECORD, HEAD_AND_TAIL = 1, 0, 1, 9, 1024


class Sampler:
    def __init__(self, threads: list[int]) -> None:
        syscall = ctypes.CDLL(None, use_errno=True).syscall
        attributes = struct.pack("IIQQQ32x", SOFTWARE, 64, CPU_CLOCK, PERIOD_NANOSECONDS, SAMPLE_ADDRESS)
        self.rings = []
        for thread in threads:
            file = syscall(PERF_EVENT_OPEN, attributes, thread, -1, -1, 0)
            if file < 0:
                raise OSError(ctypes.get_errno(), "perf_event_open failed: see kernel.perf_event_paranoid")
            self.rings.append(mmap.mmap(file, mmap.PAGESIZE + RING_BYTES))
            os.close(file)

    def take(self) -> list[int]:
        """The addresses seen since the last call."""
        addresses = []
        for ring in self.rings:
            head, tail = struct.unpack_from("QQ", ring, HEAD_AND_TAIL)
            while tail < head:
                kind, _, size = struct.unpack_from("IHH", ring, mmap.PAGESIZE + tail % RING_BYTES)
                if kind == SAMPLE_RECORD:
                    addresses += struct.unpack_from("Q", ring, mmap.PAGESIZE + (tail + 8) % RING_BYTES)
                tail += size
            struct.pack_into("Q", ring, HEAD_AND_TAIL + 8, tail)
        return addresses


def seconds_by_place(addresses: list[int]) -> dict[str, float]:
    """A place is an offset into the probe, such as "0x2bb30", or "kernel", or "program"."""
    with open("/proc/self/maps") as maps:
        rows = [(line.split()[-1], *(int(edge, 16) for edge in line.split()[0].split("-"))) for line in maps]
    probe = [edge for name, *edges in rows if name.endswith("/libvramscope.so") for edge in edges]

    def place(address: int) -> str:
        if probe[0] <= address < probe[-1]:
            return hex(address - probe[0])
        return "kernel" if address >> 63 else "program"

    return {name: count * PERIOD_NANOSECONDS / 1e9 for name, count in Counter(map(place, addresses)).items()}
