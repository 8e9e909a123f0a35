"""The hooks through which `print` and notebooks show an object."""

from typing import Any


class Shown:
    """Has a page in display/, which is imported only when something is shown."""

    __slots__ = ()

    def __str__(self) -> str:
        from .display import pages, plain

        return plain.render(pages.describe(self))

    def _repr_html_(self) -> str:
        from .display import html, pages

        return html.render(pages.describe(self))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Both forms from one page. IPython would otherwise take the repr for the plain one."""
        from .display import html, pages, plain

        page = pages.describe(self)
        return {"text/plain": plain.render(page), "text/html": html.render(page)}
