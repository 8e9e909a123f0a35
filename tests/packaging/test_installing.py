"""Each way to install weightbox, into an empty place outside the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "interop"))
from programs import BUILD, ROOT, run

CONDA = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), "micromamba")
ALONE = {"PYTHONPATH": None, "LUA_PATH": None, "LUA_CPATH": None}


def install(folder, *requirements, python=sys.executable):
    run(python, "-m", "venv", folder / "venv", **ALONE)
    run(folder / "venv/bin/pip", "install", "-q", *requirements, cwd=folder, **ALONE)
    return folder / "venv/bin"


def run_the_main_job(programs, folder):
    where = run(
        programs / "python",
        "-c",
        "import weightbox; print(weightbox.__file__)",
        cwd=folder,
        **ALONE,
    )
    assert where.decode().startswith(str(folder))
    output = run(
        programs / "python", shutil.copy(ROOT / "examples/demo.py", folder), cwd=folder, **ALONE
    )
    assert output.endswith(b"head is the base again: True\nthe file and its history verify: True\n")
    assert b"inspect" in run(programs / "weightbox", "--help", **ALONE)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """What pip makes of the sdist when it installs it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, **ALONE)
    (sdist,) = folder.glob("*.tar.gz")
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", sdist, cwd=folder, **ALONE)
    (built,) = folder.glob("*-cp311-abi3-*.whl")
    return built


def run_the_python_tests(programs, folder):
    for name in ("tests", "docs", "csrc", "bindings", "examples"):  # all but the package itself
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run(programs / "pytest", "-q", "-x", "tests/python", cwd=folder, **ALONE)


def test_the_wheel_on_the_oldest_python_and_numpy(wheel, tmp_path):
    python = sys.executable if sys.version_info[:2] == (3, 11) else conda_python(tmp_path, "=3.11")
    programs = install(tmp_path, wheel, "numpy==1.26.*", "pytest", "hypothesis", python=python)
    run_the_main_job(programs, tmp_path)
    run_the_python_tests(programs, tmp_path)


def conda_python(folder, version):
    run(
        CONDA,
        "create",
        "-q",
        "-y",
        "-p",
        folder / "conda",
        "-c",
        "conda-forge",
        f"python{version}",
        "python-gil",
    )
    return folder / "conda/bin/python"


def test_the_wheel_on_the_newest_python_and_numpy(wheel, tmp_path):
    programs = install(tmp_path, wheel, "pytest", "hypothesis", python=conda_python(tmp_path, ""))
    versions = "import sys, numpy; print(sys.version.split()[0], numpy.__version__)"
    print("Python and NumPy:", run(programs / "python", "-c", versions).decode())
    run_the_python_tests(programs, tmp_path)


def test_pip_installs_a_git_url(tmp_path):
    run_the_main_job(install(tmp_path, f"git+file://{ROOT}"), tmp_path)


SAVE_IN_LUA = b"""
local wb = require "weightbox"
assert(wb.save("m.gguf", { w = wb.array({ 1, 2, 3, 4 }, { 2, 2 }) }))
io.write(wb.open("m.gguf"):tensor("w"):stats().mean)
"""


def run_installed_lua(prefix):
    paths = {"LUA_PATH": prefix / "share/lua/5.4/?.lua", "LUA_CPATH": prefix / "lib/lua/5.4/?.so"}
    assert run("lua5.4", "-", input=SAVE_IN_LUA, cwd=prefix, **paths) == b"2.5"


def test_cmake_installs_for_lua_and_c(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    run_installed_lua(tmp_path)
    assert [path.name for path in (tmp_path / "include").iterdir()] == ["weightbox.h"]

    (description,) = tmp_path.rglob("weightbox.pc")
    flags = run("pkg-config", "--cflags", "--libs", "weightbox", PKG_CONFIG_PATH=description.parent)
    run(
        "cc", ROOT / "examples/c/summarise.c", *flags.decode().split(), "-o", tmp_path / "summarise"
    )
    run(
        "cmake",
        "-S",
        ROOT / "examples/c",
        "-B",
        tmp_path / "example",
        f"-DCMAKE_PREFIX_PATH={tmp_path}",
    )
    run("cmake", "--build", tmp_path / "example")
    options = {"cwd": tmp_path, "LD_LIBRARY_PATH": description.parents[1]}
    assert run("./summarise", "m.gguf", "m.hk", "f16", **options) == b"w f32 4: 1 2 3 4\n"
    assert run("example/summarise", "m.hk", **options) == b"w f16 4: 1 2 3 4\n"


def test_luarocks_installs_the_module(tmp_path):
    run("git", "clone", "-q", ROOT, tmp_path / "clone")
    command = (
        "luarocks",
        "--lua-version",
        "5.4",
        "--tree",
        tmp_path,
        "make",
        "lua/weightbox-dev-1.rockspec",
    )
    quickly = {"CMAKE_BUILD_PARALLEL_LEVEL": 2, "CMAKE_BUILD_TYPE": "None"}
    run(*command, cwd=tmp_path / "clone", **quickly, **ALONE)
    run_installed_lua(tmp_path)
