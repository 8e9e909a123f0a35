"""The ways to name a model on the Hub: hf:// paths, and the addresses of its web pages."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

NAME = r"[\w.-]+/[\w.-]+"

# pathlib drops a scheme's second slash.
_HF = r"hf://?"
_WEB = r"https?://?(?:www\.)?(?:huggingface|hf)\.co(?=/|$)"
_REPOSITORY = rf"(?:(?P<kind>model|dataset|space)s/)?(?P<name>{NAME})"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/?#]+|[^/?#]+)"
_HF_FORM = rf"{_HF}{_REPOSITORY}(?:@{_REVISION})?(?:/(?P<inside>.*?))?/?"
_WEB_FORM = (
    rf"{_WEB}/{_REPOSITORY}(?:/(?:tree|blob|resolve|raw|commit)/{_REVISION}(?:/(?P<inside>[^?#]*?))?)?"
    r"/?(?:\?(?P<query>[^#]*))?(?:#.*)?"
)


@dataclass(frozen=True)
class Address:
    url: str
    """As the user gave it."""
    kind: str
    name: str
    revision: str | None
    inside: str
    """A file or a folder, or "" for the top."""

    def pinned_to(self, commit: str) -> str:
        """The path of the repository's top at that commit."""
        return f"hf://{'' if self.kind == 'model' else f'{self.kind}s/'}{self.name}@{commit}"


def is_on_hub(path: str) -> bool:
    return re.match(f"{_HF}|{_WEB}", path) is not None


def parse(url: str) -> Address:
    if match := re.fullmatch(_HF_FORM, url):
        inside = match["inside"] or ""
    elif match := re.fullmatch(_WEB_FORM, url):
        # The Hub's viewer of a file's tensors names the file in the query.
        viewed = parse_qs(match["query"] or "").get("show_file_info")
        inside = viewed[0] if viewed else unquote(match["inside"] or "")
    else:
        raise ValueError(
            f"{url}: a model on the Hub is hf://org/name[@revision][/file], or the address of its "
            "page, or of a file or a folder there"
        )
    revision = match["revision"] and unquote(match["revision"])
    return Address(url, match["kind"] or "model", match["name"], revision, inside)
