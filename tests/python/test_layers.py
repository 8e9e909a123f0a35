"""The C sources depend on each other one way only."""

import ast
import re
from pathlib import Path

from weightbox import adapters

ROOT = Path(__file__).parents[2]
RANKS = {
    "base": 0,
    "os": 1,
    "codec": 2,
    "hash": 2,
    "model": 3,
    "formats": 4,
    "compute": 4,
    "arch": 5,
    "open": 6,
    "write": 7,
    "measure": 7,
    "lineage": 8,
}
SYSTEM_HEADERS = re.compile(r"<(unistd|fcntl|dirent|dlfcn|sys/(mman|stat|file))\.h>")


def sources(folder):
    found = sorted((ROOT / folder).rglob("*.[ch]"))
    assert found
    return [(path.relative_to(ROOT / folder), path.read_text()) for path in found]


def includes(text):
    names = re.findall(r'#include "(.+)"', text)
    return [Path(name) for name in names if not name.startswith("weightbox")]


def test_no_layer_includes_one_above_or_beside_it():
    for path, text in sources("csrc"):
        for header in includes(text):
            own, other = path.parts[0], header.parts[0]
            assert own == other or RANKS[other] < RANKS[own], f"{path} includes {header}"


def test_no_layer_calls_one_above_it_through_the_public_header():
    headers = "".join(text for _, text in sources("csrc/include"))
    public = set(re.findall(r"\b(wb_\w+)\(", headers))
    layers = [(path, text) for path, text in sources("csrc") if path.parts[0] != "include"]
    homes = {
        name: path.parts[0]
        for path, text in layers
        for name in public.intersection(re.findall(r"^(?!static)\w[^(\n]*\b(wb_\w+)\(", text, re.M))
    }
    assert homes["wb_tensor_encode"] == "compute"
    for path, text in layers:
        for name in homes.keys() & set(re.findall(r"\b(wb_\w+)\(", text)):
            assert RANKS[homes[name]] <= RANKS[path.parts[0]], f"{path} calls {name}"


def test_no_format_includes_another():
    for path, text in sources("csrc/formats"):
        for header in includes(text):
            if header.parts[0] == "formats" and len(header.parts) > 2:
                assert header.parts[1] == path.parts[0], f"{path} includes {header}"


def test_only_the_os_layer_makes_system_calls():
    for path, text in sources("csrc"):
        assert path.parts[0] == "os" or not SYSTEM_HEADERS.search(text), path


def test_bindings_use_only_the_public_header():
    for path, text in sources("bindings"):
        assert all(len(header.parts) == 1 for header in includes(text)), path


def test_adapters_know_nothing_of_histories():
    files = sorted(Path(adapters.__file__).parent.glob("*.py"))
    assert files
    for path in files:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                dotted = [getattr(node, "module", None) or "", *(a.name for a in node.names)]
                names = {part.lower() for name in dotted for part in name.split(".")}
                assert not names & {"lineage", "record", "training"}, f"{path}:{node.lineno}"
