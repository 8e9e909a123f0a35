"""Lets hknt's native library load beside glibc. Import this before hk.

Release 2.0.0 asks for musl's name for the C library, libc.so. An empty library of that name
satisfies the loader, and the functions then come from the C library that is already there.
"""

import ctypes
import subprocess
import tempfile

with tempfile.NamedTemporaryFile(suffix=".so") as empty:
    command = ["cc", "-shared", "-Wl,-soname,libc.so", "-x", "c", "/dev/null", "-o", empty.name]
    subprocess.run(command, check=True)
    ctypes.CDLL(empty.name)
