"""Range requests for the files of one commit. huggingface_hub sends them, so its token, redirects,
retries and offline mode apply. No reply is taken on trust."""

from __future__ import annotations

import errno
import os
import re
from typing import Any

from ._hub_address import Address

LOGIN_ADVICE = (
    "for a private or gated model, accept its terms on its page on the Hub and run `hf auth login`"
)
_RESUMES = 5  # as many as huggingface_hub's downloads make


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an exception, whose class varies with the HTTP library."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__
    return None


def refusal(status: int) -> str:
    return f"the Hub does not let you read it ({status}): {LOGIN_ADVICE}"


class _WrongReplyError(OSError):
    """Asking again would not help."""

    def __init__(self, problem: str) -> None:
        super().__init__(errno.EPROTO, problem)


def _translated(error: Exception) -> OSError:
    status = status_of(error)
    if status in (401, 403):
        return OSError(errno.EACCES, refusal(status))
    if status in (404, 416):
        return OSError(errno.ESTALE, f"it has changed or gone ({status}): open the model again")
    return OSError(errno.ECONNABORTED, f"it cannot be fetched: {' '.join(str(error).split())}")


class Commit:
    """The files that a revision has now, and their bytes however the revision moves on."""

    def __init__(self, hub: Any, address: Address) -> None:
        self._hub, self._address = hub, address
        self._api = hub.HfApi()
        name, kind = address.name, address.kind
        self.id: str = self._api.repo_info(name, revision=address.revision, repo_type=kind).sha
        listed = self._api.list_repo_tree(name, recursive=True, revision=self.id, repo_type=kind)
        files = [entry for entry in listed if hasattr(entry, "size")]
        self.paths: list[str] = [file.path for file in files]
        self.sizes: list[int] = [file.size for file in files]
        self._tags: dict[tuple[int, str], str] = {}

    def fetch(self, index: int, start: int, end: int) -> bytes | bytearray:
        """Its errors do not name the file, as the core does."""
        cached = self._hub.try_to_load_from_cache(
            self._address.name, self.paths[index], revision=self.id, repo_type=self._address.kind
        )
        if isinstance(cached, str) and os.path.getsize(cached) == self.sizes[index]:
            with open(cached, "rb") as file:
                file.seek(start)
                return file.read(end - start)
        try:
            return self._download(index, start, end)
        except _WrongReplyError:
            raise
        except Exception as error:
            raise _translated(error) from error

    def _download(self, index: int, start: int, end: int) -> bytearray:
        data = bytearray()
        for _ in range(1 + _RESUMES):
            with self._request(index, start + len(data), end) as reply:
                self._hub.utils.hf_raise_for_status(reply)
                self._check_range(reply, index, start + len(data), end)
                self._check_version(reply, index)
                cause = _receive(reply, data, end - start)
            if len(data) == end - start:
                return data
        raise _WrongReplyError(
            f"the server's reply was cut short {1 + _RESUMES} times, with {len(data)} of "
            f"{end - start} bytes received ({cause}): try again later"
        )

    def _request(self, index: int, start: int, end: int) -> Any:
        hub, address = self._hub, self._address
        url = hub.hf_hub_url(
            address.name,
            self.paths[index],
            repo_type=address.kind,
            revision=self.id,
            endpoint=self._api.endpoint,
        )
        headers = hub.utils.build_hf_headers(library_name="weightbox")
        headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        return hub.utils.http_stream_backoff("GET", url, headers=headers, timeout=timeout)

    def _check_range(self, reply: Any, index: int, start: int, end: int) -> None:
        size = self.sizes[index]
        if reply.status_code == 200 and (start, end) == (0, size):
            return
        stated = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", reply.headers.get("Content-Range", ""))
        is_encoded = reply.headers.get("Content-Encoding", "identity") != "identity"
        if reply.status_code != 206 or not stated or is_encoded:
            raise _WrongReplyError(
                f"the server ignores requests for a range (status {reply.status_code}): download "
                "the model instead, with download=True or --download"
            )
        first, last, total = map(int, stated.groups())
        if total != size:
            raise _changed(f"it has {total} bytes, and had {size}")
        if (first, last + 1) != (start, end):
            raise _WrongReplyError(
                f"the server sent bytes {first} to {last} when asked for {start} to {end - 1}"
            )

    def _check_version(self, reply: Any, index: int) -> None:
        steps = [step.headers for step in (*reply.history, reply)]
        for headers in steps:
            if (commit := headers.get("X-Repo-Commit", self.id)) != self.id:
                raise _changed(f"it now comes from commit {commit}")
        # The Hub states a tag as it redirects, and each host that serves the file has its own.
        linked = next((each["X-Linked-Etag"] for each in steps if "X-Linked-Etag" in each), None)
        for giver, tag in (("", linked), (reply.url.host, reply.headers.get("ETag"))):
            if tag is not None and self._tags.setdefault((index, giver), tag) != tag:
                raise _changed("its ETag is another")


def _changed(sign: str) -> OSError:
    return _WrongReplyError(f"the file has changed on the server ({sign}): open the model again")


def _receive(reply: Any, data: bytearray, size: int) -> str:
    """Adds the body to `data`, and says why it ended."""
    try:
        for piece in reply.iter_bytes():
            if len(data) + len(piece) > size:
                break
            data += piece
        else:
            return "it ended early"
    except Exception as error:  # what a broken connection raises varies with the HTTP library
        return str(error)
    raise _WrongReplyError("the server sent more bytes than it was asked for")
