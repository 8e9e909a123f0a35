"""What a combined generation says of its sources. Its details may hold any JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..record import Record

_SETTINGS = ("density", "seed", "rank")


def _source(fields: dict[str, Any]) -> str:
    name = "/".join(fields[key] for key in ("run", "name") if fields.get(key))
    return f"{fields['generation']}{f' ({name})' if name else ''} at {fields['weight']:g}"


def _sentence(fields: dict[str, Any], in_full: bool) -> str:
    if not in_full:
        numbers = (str(source["generation"]) for source in fields["sources"])
        return f"{fields['method']} of {', '.join(numbers)}"
    parts = [f"{fields['method']} of {', '.join(map(_source, fields['sources']))}"]
    parts += ["normalized"] if fields.get("normalize") else []
    parts += [f"{key} {fields[key]}" for key in _SETTINGS if key in fields]
    if "least_kept" in fields:
        parts.append(f"at least {fields['least_kept']:.1%} of each update's energy kept")
    return "; ".join(parts)


def sources_of(record: Record, in_full: bool = False) -> str:
    """Such as "linear of 2, 4". It is empty unless the record is a combination."""
    if '"combination"' not in record._details:  # an adapter's details are long to parse
        return ""
    try:
        return _sentence(record.details["combination"], in_full)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return ""
