"""Asks the Linux kernel to refuse writes and TCP, for this process and all that it starts."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
NO_NEW_PRIVILEGES = 38
WRITE_FILE = 1 << 1
CREATE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))
REFER, TRUNCATE = 1 << 13, 1 << 14
BIND_AND_CONNECT_TCP = 3
OUTSIDE_SOCKETS_AND_SIGNALS = 3


def restrict(folders: Iterable[str], devices: Iterable[str], *, tcp: bool) -> bool:
    """Allow writes only below `folders`, and to existing files at or below `devices`. False if the kernel cannot."""
    if not sys.platform.startswith("linux"):
        return False
    libc = ctypes.CDLL(None, use_errno=True)
    version = libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    if version < 1:
        return False
    writes = WRITE_FILE | CREATE_AND_REMOVE | (REFER if version >= 2 else 0) | (TRUNCATE if version >= 3 else 0)
    network = BIND_AND_CONNECT_TCP if version >= 4 and not tcp else 0
    handled = struct.pack("QQQ", writes, network, OUTSIDE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = libc.syscall(CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    if ruleset < 0:
        return False
    rules = [(path, writes) for path in folders] + [(path, writes & (WRITE_FILE | TRUNCATE)) for path in devices]
    for path, access in rules:
        if os.path.exists(path):
            descriptor = os.open(path, os.O_PATH)
            libc.syscall(ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
            os.close(descriptor)
    libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    restricted: bool = libc.syscall(RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return restricted
