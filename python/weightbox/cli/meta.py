"""meta: listing, reading, setting and deleting metadata."""

from __future__ import annotations

import json
from typing import Any

from .._hub_address import is_on_hub
from .._text import to_bytes
from ..errors import Error, MissingNameError
from ..model import Model, open
from ..writing import set_metadata
from . import files, values
from .command import (
    Arguments,
    Command,
    Outcome,
    Parser,
    UsageError,
    add_at,
    add_download,
    add_model,
)
from .screen import Table
from .writing import remarks_of

_TYPE_LIST = "string, bool, u8 to u64, i8 to i64, f32, f64, json, bytes or array[TYPE]"


def _configure(parser: Parser) -> None:
    add_model(parser)
    parser.add_argument("key", metavar="KEY", nargs="?", help="the key to show, set or delete")
    help = "its new value: an array as a JSON list, bytes in hexadecimal"
    parser.add_argument("value", metavar="VALUE", nargs="?", help=help)
    help = f"{_TYPE_LIST} (default: the key's present type, or for a new key, string)"
    parser.add_argument("--type", help=help)
    parser.flag("--delete", "remove the key")
    help = 'take the new value from a file, or with "-" from standard input'
    parser.add_argument("--input", metavar="PATH", help=help)
    files.add_output(parser, "the exact value")
    add_at(parser)
    add_download(parser, by_default=False)


def _check_usage(arguments: Arguments) -> None:
    actions = {
        "VALUE": arguments.value,
        "--input": arguments.input,
        "--delete": arguments.delete or None,
        "--output": arguments.output,
    }
    asked = [name for name, given in actions.items() if given is not None]
    if len(asked) > 1:
        raise UsageError(f"{asked[0]} and {asked[1]} do not go together")
    if asked and arguments.key is None:
        raise UsageError(f"{asked[0]} needs a KEY")
    if arguments.at is not None and asked not in ([], ["--output"]):
        raise UsageError("--at is for reading: an edit changes the base's metadata")
    if asked not in ([], ["--output"]) and is_on_hub(arguments.file):
        raise UsageError("a model on the Hub cannot be edited: convert it to a file of your own")
    if arguments.type is not None and asked not in (["VALUE"], ["--input"]):
        raise UsageError("--type needs a value to set")
    if arguments.type not in (None, *values.TYPES):
        raise UsageError(f"unknown type '{arguments.type}': use {_TYPE_LIST}")


def _require(model: Model, key: str) -> None:
    if key not in model.metadata:
        from difflib import get_close_matches

        near = get_close_matches(key, list(model.metadata), 1)
        hint = f": did you mean '{near[0]}'?" if near else ""
        raise MissingNameError(f"{model.path}: there is no metadata key '{key}'{hint}")


def _list(model: Model) -> Outcome:
    metadata = model.metadata
    types = {key: metadata.type(key) for key in metadata}
    rows = ((key, name, values.preview(metadata[key], name)) for key, name in types.items())
    data = {"metadata": values.listed(metadata), "types": types}
    return Outcome(data, [Table(("key", "type", "value"), rows) if types else "no metadata"])


def _entry(model: Model, key: str) -> dict[str, Any]:
    _require(model, key)
    return {"key": key, "type": model.metadata.type(key), "value": model.metadata[key]}


def _get(model: Model, arguments: Arguments) -> Outcome:
    entry = _entry(model, arguments.key)
    value, type_name = entry["value"], entry["type"]
    if arguments.output is not None:
        exact = value if isinstance(value, bytes) else to_bytes(values.text(value, type_name))
        files.write_output(arguments, exact)
        return Outcome(entry, [])
    if type_name.startswith("array["):
        return Outcome(entry, (values.text(item, value.item_type) for item in value))
    return Outcome(entry, values.text(value, type_name).split("\n"))


def _new_value(model: Model, arguments: Arguments) -> Any:
    key, word = arguments.key, arguments.value
    type_name = arguments.type or (model.metadata.type(key) if key in model.metadata else "string")
    if type_name not in values.TYPES:
        raise Error(f"{model.path}: '{key}' is an {type_name}: give its new type with --type")
    try:
        if word is None:
            data = files.read(arguments.input)
            if type_name == "bytes":
                return data
            # A string is the exact bytes. Any other type is JSON, however an editor saved it.
            codec = "utf-8" if type_name == "string" else json.detect_encoding(data)
            word = data.decode(codec, "surrogateescape")
        value = values.parse(word if type_name == "string" else word.strip(), type_name)
    except (ValueError, RecursionError) as error:
        hint = "" if arguments.type else "; --type changes a key's type"
        raise UsageError(f"the value for '{key}' is no {type_name}: {error}{hint}") from None
    # A plain number keeps the key's type too, unless that is one which llama.cpp refuses.
    is_inherited = not arguments.type and type_name in ("u32", "i32", "i64", "f64")
    return value.item() if is_inherited else value


def _set(model: Model, arguments: Arguments) -> Outcome:
    report = set_metadata(arguments.file, {arguments.key: _new_value(model, arguments)})
    entry = _entry(open(arguments.file), arguments.key)  # the format may have changed its type
    line = f"{arguments.key} = {values.preview(entry['value'], entry['type'])} ({entry['type']})"
    return Outcome(entry, [line], remarks=remarks_of(report))


def _delete(model: Model, arguments: Arguments) -> Outcome:
    _require(model, arguments.key)
    report = set_metadata(arguments.file, {arguments.key: None})
    data = {"key": arguments.key, "deleted": True}
    return Outcome(data, [f"deleted {arguments.key}"], remarks=remarks_of(report))


def _meta(arguments: Arguments) -> Outcome:
    _check_usage(arguments)
    model = open(arguments.file, arguments.at, download=arguments.download)
    if arguments.key is None:
        return _list(model)
    if arguments.delete:
        return _delete(model, arguments)
    is_edit = arguments.value is not None or arguments.input is not None
    return _set(model, arguments) if is_edit else _get(model, arguments)


COMMANDS = (
    Command(
        "meta",
        "FILE [KEY [VALUE]]",
        "list, read, set or delete metadata",
        "Lists a model's metadata, shows one value in full (an array with one item a line), or "
        "changes one. An edit replaces the file atomically, and keeps its history.",
        (
            "model.gguf",
            "model.gguf general.name 'My model'",
            "model.gguf llama.context_length 8192 --type u32",
            "model.gguf tokenizer.chat_template --input chat.jinja",
            "model.gguf general.url --delete",
        ),
        _configure,
        _meta,
    ),
)
