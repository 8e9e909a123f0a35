"""What a C program relies on in weightbox.h, as one line of text for each fact."""

import re

_DECLARATOR = re.compile(r"(?P<type>.*?)(?P<stars>\**)(?P<name>\w+)(?P<size>\[\w+\])?")


def _tidy(text):
    return re.sub(r"\s+", " ", text).replace("( ", "(").strip()


def _without_name(parameter):
    found = _DECLARATOR.fullmatch(parameter.strip())
    return _tidy(found["type"] + found["stars"] + (found["size"] or "")) or found["name"]


def _functions(header):
    for result, name, parameters in re.findall(r"WB_API ([^;(]*?)(\w+)\((.*?)\);", header):
        types = ", ".join(map(_without_name, parameters.split(",")))
        yield f"function {name}: {_tidy(result.replace('WB_CHECKED', ''))} ({types})"


def _fields(body):
    for declaration in map(str.strip, body.split(";")[:-1]):
        if pointer := re.fullmatch(r"(.*\(\*\w+\))\((.*)\)", declaration):
            yield f"{pointer[1]}({', '.join(map(_without_name, pointer[2].split(',')))})"
            continue
        first, *others = declaration.split(",")
        yield first
        yield from (_DECLARATOR.fullmatch(first)["type"] + other.strip() for other in others)


def _structs(header):
    """A field has its position, so a struct can grow only at its end."""
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", header):
        yield from (f"struct {name} {i}: {field}" for i, field in enumerate(_fields(body)))


def _enums(header):
    for name, body in re.findall(r"enum (\w+) \{(.*?)\}", header):
        value = -1
        for member in filter(str.strip, body.split(",")):
            constant, _, given = member.partition("=")
            value = int(given, 0) if given else value + 1
            yield f"enum {name}: {constant.strip()} = {value}"


def facts(header):
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    constants = re.findall(r'^#define (?!WB_VERSION)(\w+) (\d+|".*")', header, re.MULTILINE)
    header = _tidy(re.sub(r"^#.*", "", header, flags=re.MULTILINE))
    defines = (f"define {name}: {value}" for name, value in constants)
    return [*defines, *_enums(header), *_structs(header), *_functions(header)]
