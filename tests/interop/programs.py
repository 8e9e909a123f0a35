"""Running other programs: llama.cpp's tools, Lua with the module as built, and Python."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "dev"
LUA_PATHS = {"LUA_PATH": ROOT / "lua" / "?.lua", "LUA_CPATH": BUILD / "lua" / "?.so"}


def run(*command, cwd=None, input=None, **environment):
    """The output of a command that must succeed. A variable given as None is removed."""
    variables = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=variables, input=input, capture_output=True
    )
    assert done.returncode == 0, (done.stdout[-3000:] + done.stderr[-3000:]).decode(
        errors="replace"
    )
    return done.stdout


def lua(script, *arguments, **environment):
    code = f'local wb = require "weightbox"\n{script}'.encode()
    return run(shutil.which("lua5.4"), "-", *arguments, input=code, **LUA_PATHS | environment)


def lua_script(name, *arguments):
    return run("lua5.4", ROOT / "lua" / "scripts" / name, *arguments, **LUA_PATHS)


def llama_tool(name, *arguments):
    return run(Path(os.environ["WEIGHTBOX_LLAMA_CPP"], "bin", name), *arguments)
