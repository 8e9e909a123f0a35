"""What a combined generation says of its sources."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .page import clipped

if TYPE_CHECKING:
    from ..record import Record

# Details may hold any JSON, and those of another form are their writer's own.
_OTHER_FORM = (TypeError, LookupError, ValueError, AttributeError, RecursionError, OverflowError)


def _fields(record: Record) -> dict[str, Any]:
    """An adapter's details are long to parse, and most records are no combination."""
    return dict(record.details["combination"]) if '"combination"' in record._details else {}


def _source(source: Any) -> str:
    name = "/".join(filter(None, (source.get("run"), source.get("name"))))
    label = f"{source['generation']:d} · {name}" if name else source["generation"] or "base"
    return f"{source['weight']:.4g} \N{MULTIPLICATION SIGN} {label}"


def summary(record: Record) -> str:
    """Such as "linear of 2, 4", or else empty."""
    try:
        how = _fields(record)
        numbers = ", ".join(f"{source['generation']:d}" for source in how["sources"])
        return clipped(f"{how['method']} of {numbers}")
    except _OTHER_FORM:
        return ""


def lines(record: Record) -> list[str]:
    """The method with its settings, and then each source; or else none."""
    try:
        how = _fields(record)
        sources, method = list(map(_source, how.pop("sources"))), how.pop("method")
    except _OTHER_FORM:
        return []
    settings = ", ".join([f"by {method}", *(f"{key}={value}" for key, value in how.items())])
    return [clipped(line) for line in (settings, *sources)]
