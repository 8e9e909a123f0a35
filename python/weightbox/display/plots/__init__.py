"""Figures, in the user's own matplotlib style."""

from ..._optional import need

need("matplotlib.pyplot", "plot()")

from .history import of_records  # noqa: E402
from .measures import of_outliers, of_profile, of_spectrum  # noqa: E402
from .models import of_diff, of_stats  # noqa: E402
from .tensors import of_tensor  # noqa: E402

__all__ = [
    "of_diff",
    "of_outliers",
    "of_profile",
    "of_records",
    "of_spectrum",
    "of_stats",
    "of_tensor",
]
