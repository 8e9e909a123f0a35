"""The public Python, C and command-line names are those in tests/fixtures/public-names*.txt.

A new name is added to the newest list on purpose. None ever leaves one. Lua's are checked from Lua.
C's signatures, fields and numbers are pinned too, in tests/fixtures/c-interface-*.txt.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import c_header
import weightbox as wb
from weightbox import _options
from weightbox.cli import COMMANDS

ROOT = Path(__file__).parents[2]


def parameters(name, function):
    """Positional ones carry their place, since moving one breaks callers too."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(found):
        if parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}=)"
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({place}: {parameter.name})"


def members(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("weightbox")]
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    source = "".join(
        inspect.getsource(base) for base in own if base.__module__ != "weightbox._core"
    )
    attributes = re.findall(r"^ {8}self\.(\w+)(?::.*)? = ", source, re.MULTILINE)
    for member in {*fields, *attributes, *(key for base in own for key in vars(base))}:
        value = getattr(cls, member, None)
        if not member.startswith("_"):
            yield f"{name}.{member}"
            if inspect.isfunction(value) or inspect.ismethod(value):
                yield from parameters(f"{name}.{member}", value)


def python_names():
    things = {name: getattr(wb, name) for name in wb.__all__}
    things |= {f"operations.{name}": getattr(wb.operations, name) for name in wb.operations.__all__}
    for name, thing in things.items():
        yield name
        if inspect.isclass(thing):
            yield from members(name, thing)
        made_by_users = name in ("Lineage", "Writer") or (
            name.startswith("operations.") and inspect.isclass(thing)
        )
        if inspect.isfunction(thing) or made_by_users:
            yield from parameters(name, thing)
    yield from (f"write option {name}" for name in [*_options.WRITE, *_options.RUN])
    yield from (f"encoding {name}" for name in wb.ENCODINGS)


def c_names():
    header = re.sub(
        r"/\*.*?\*/", "", (ROOT / "csrc/include/weightbox.h").read_text(), flags=re.DOTALL
    )
    yield from set(re.findall(r"\b(?:wb|WB)_\w+", header))
    for struct, body in re.findall(r"struct (\w+) \{(.*?)\}", header, re.DOTALL):
        body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body)
        yield from (f"{struct}.{field}" for field in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body))


def command_line_names():
    for name, command in COMMANDS.items():
        yield name
        yield from (
            f"{name} {flag}"
            for action in command.parser()._actions
            for flag in action.option_strings
        )


def current_names():
    sources = {"python": python_names, "c": c_names, "shell": command_line_names}
    return {f"{face} {name}" for face, names in sources.items() for name in names()}


def test_no_name_is_lost_and_none_is_added_by_accident():
    lists = (ROOT / "tests/fixtures").glob("public-names*.txt")
    lines = [line for path in lists for line in path.read_text().splitlines()]
    promised = {line for line in lines if not line.startswith("lua ")}
    assert sorted(promised - current_names()) == [], "lost"
    assert sorted(current_names() - promised) == [], "new"


def broken_c_promises(header):
    lists = (ROOT / "tests/fixtures").glob("c-interface-*.txt")
    promised = {line for path in lists for line in path.read_text().splitlines()}
    return sorted(promised - set(c_header.facts(header)))


def test_c_keeps_its_signatures_fields_and_numbers():
    assert broken_c_promises((ROOT / "csrc/include/weightbox.h").read_text()) == []


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("wb_seal(const char *path", "wb_seal(wb_str path", "function wb_seal"),
        ("WB_ERR_FORMAT,", "WB_ERR_NEW, WB_ERR_FORMAT,", "WB_ERR_FORMAT = 1"),
        ("int os_errno;", "int new; int os_errno;", "struct wb_error 1"),
        ("int threads;", "size_t threads;", "struct wb_run 0"),
    ],
)
def test_a_change_to_one_of_them_is_noticed(old, new, broken):
    header = (ROOT / "csrc/include/weightbox.h").read_text()
    assert broken in "\n".join(broken_c_promises(header.replace(old, new)))
