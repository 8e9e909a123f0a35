"""Builds weightbox._core. Everything else about the package is in pyproject.toml."""

import re
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup


def files(pattern: str) -> list[str]:
    """The directory is the list of sources, here as in CMakeLists.txt."""
    roots = (Path("csrc"), Path("bindings/python"))
    return sorted(str(path) for root in roots for path in root.rglob(pattern))


def version() -> str:
    header = Path("csrc/include/weightbox.h").read_text()
    return re.findall(r'#define WB_VERSION "(.+)"', header)[0]


abi3 = not sysconfig.get_config_var("Py_GIL_DISABLED")

core = Extension(
    "weightbox._core",
    sources=files("*.c"),
    depends=files("*.h") + files("*.json"),
    include_dirs=["csrc", "csrc/include", numpy.get_include()],
    define_macros=[("_GNU_SOURCE", "1"), *([("Py_LIMITED_API", "0x030B0000")] if abi3 else [])],
    # Without -ffp-contract=off, compilers fuse multiplies with adds and the tiers differ.
    extra_compile_args=[
        "-std=c11",
        "-O3",
        "-g0",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-wrapv",
        "-fvisibility=hidden",
    ],
    libraries=["m", "dl", "pthread", *(["iconv"] if sys.platform == "darwin" else [])],
    py_limited_api=abi3,
)

setup(
    version=version(),
    ext_modules=[core],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if abi3 else {},
)
