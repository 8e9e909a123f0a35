"""Packages that only some calls need."""

import importlib
from typing import Any


def need(module: str, purpose: str) -> Any:
    """Imports an optional module, or says what to install."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise  # it is there, but broken
        message = f"{purpose} needs {package}: pip install {package}"
        raise ModuleNotFoundError(message, name=package) from None
