"""Saving tensors, converting models and editing metadata."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from . import _core, _options
from ._hub_address import is_on_hub
from ._running import Progress, quiet, watched
from ._text import path_bytes, to_bytes
from .errors import Hint, advise, warn_loss
from .hub import local_path
from .metadata import FILES, METADATA, encode_entry, store
from .model import Model, open, opened
from .record import Record
from .results import Report
from .tensor import Tensor, as_tensor

if TYPE_CHECKING:
    from ._text import PathLike

EncodingRule: TypeAlias = "str | Mapping[Any, str | None] | Callable[[Tensor], str | None] | None"


def _encoding_options(model: Model, encoding: EncodingRule) -> dict[str, Any]:
    if encoding is None or isinstance(encoding, str):
        return {"encoding": encoding}
    if isinstance(encoding, Mapping):
        rules = tuple((to_bytes(glob), name) for glob, name in encoding.items() if glob is not None)
        return {"rules": rules, "encoding": encoding.get(None)}
    if callable(encoding):
        return {"choices": tuple(map(encoding, model.values()))}
    raise TypeError(
        f"encoding must be a name, a mapping from globs to names, or a function, not {encoding!r}"
    )


def _write(
    model: Model, path: PathLike, encoding: EncodingRule, dry_run: bool, options: Mapping[str, Any]
) -> Report:
    imatrix = options.get("imatrix")
    if isinstance(imatrix, str | os.PathLike) and is_on_hub(os.fsdecode(imatrix)):
        imatrix = local_path(imatrix)
    in_memory = isinstance(imatrix, Model)
    plain = {**options, "dry_run": dry_run, "imatrix": None if in_memory else imatrix}
    given = _options.for_core(_options.WRITE, plain)
    if isinstance(imatrix, Model):
        given["calibration"] = imatrix._handle
    if callable(encoding):  # it is to see the tensors that are written
        model = Model(
            _core.model_for_writing(model.unpack()._handle, path_bytes(path), given, quiet())
        )
        given["names"] = b"keep"
        given.pop("pre_tokenizer", None)
    given |= _encoding_options(model, encoding)
    with watched("write", options.get("threads"), options.get("progress")) as run:
        report = Report._from_core(
            _core.write(model._handle, path_bytes(path), given, run), dry_run
        )
    if not dry_run:
        for loss in report.losses:
            warn_loss(loss)
    return report


def _storage_key(value: Any) -> object:
    """Equal for arrays that are the same view of the same memory, even where they need copying."""
    if (
        hasattr(value, "data_ptr")
        and hasattr(value, "stride")
        and not getattr(value, "is_sparse", False)
    ):
        return (
            value.data_ptr(),
            value.device,
            value.dtype,
            value.shape,
            value.stride(),
            value.is_conj(),
            value.is_neg(),
        )
    return id(value)


def assemble(tensors: Mapping[str, Any], metadata: Mapping[str, Any] | None = None) -> Model:
    """A model in memory. Made from a Model, it starts with that model's metadata and files."""
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"tensors must be a mapping from names to arrays, not {type(tensors).__name__}"
        )
    handle = _core.model_new(tensors._handle if isinstance(tensors, Model) else None)
    seen: dict[object, tuple[object, _core.Tensor]] = {}
    for name, value in tensors.items():
        key = _storage_key(value)
        if key not in seen:
            seen[key] = (value, as_tensor(value, name))  # holding the value keeps its key unique
        _core.model_add(handle, to_bytes(name), seen[key][1])
    store(handle, METADATA, {} if metadata is None else metadata)
    return Model(handle)


def as_model(source: Any) -> Model:
    """The Model of whatever may stand for one."""
    source = opened(source)
    if not isinstance(source, Mapping):
        raise TypeError(
            "a model is a path, a Model, a Record or a mapping from names to arrays, not "
            f"{type(source).__name__}"
        )
    return source if isinstance(source, Model) else assemble(source)


def save(
    path: PathLike,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = None,
    *,
    encoding: EncodingRule = None,
    files: Mapping[str, bytes] | None = None,
    dry_run: bool = False,
    **options: Any,
) -> Report:
    """Writes NumPy arrays, torch tensors or Tensors, atomically, in the format of the extension.

    `encoding` is as for `convert`. `files` are a Hugging Face folder's config and tokenizer files.
    """
    model = assemble(tensors, metadata)
    store(
        model._handle,
        FILES,
        {name: bytes(memoryview(data)) for name, data in (files or {}).items()},
    )
    return _write(model, path, encoding, dry_run, options)


class Writer:
    """Writes a model one tensor at a time. The file appears, whole, when the `with` block ends."""

    def __init__(
        self,
        path: PathLike,
        metadata: Mapping[str, Any] | None = None,
        *,
        encoding: EncodingRule = None,
        **options: Any,
    ) -> None:
        self._encoding, self._options = encoding, options
        self._model = assemble({}, metadata)
        # Refuse now what would otherwise be refused after the last tensor.
        _write(self._model, path, encoding if isinstance(encoding, str) else None, True, options)
        # The working directory may change before the file is written.
        self._path = os.fsdecode(path_bytes(path))
        if not os.path.isabs(self._path):
            self._path = os.path.join(os.getcwd(), self._path)
        self._spool: _core.SpoolHandle | None = _core.spool_new(path_bytes(path))
        self.report: Report | None = None
        """What was written, once the writer is closed."""

    def add(self, name: str, tensor: Any) -> None:
        """Adds an array, a torch tensor or a Tensor, which the caller may then change or free."""
        if self._spool is None:
            raise ValueError("the writer is closed")
        if name in self._model:
            raise ValueError(f"two tensors are named {name!r}")
        parked = _core.spool_add(
            self._spool, as_tensor(tensor, name), quiet(self._options.get("threads"))
        )
        _core.model_add(self._model._handle, to_bytes(name), parked)

    def close(self) -> Report | None:
        """Writes the file."""
        if self._spool is not None:
            try:
                self.report = _write(self._model, self._path, self._encoding, False, self._options)
            finally:
                self.abort()
        return self.report

    def abort(self) -> None:
        """Drops what was added, and leaves the destination as it was."""
        self._spool = None
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


def _note_adapter(model: Model, report: Report) -> None:
    """An adapter's tensors, copied into a GGUF, make a file that llama.cpp has no use for."""
    from .adapters.reading import is_adapter  # adapters are saved through this module

    if model.format == "gguf" or model.metadata.get("general.type") or not is_adapter(model):
        return
    problem = (
        f"{model.path or 'the source'} is an adapter, and llama.cpp will not load this copy of "
        "it: apply it to its model, or write it for llama.cpp with"
    )
    report.losses.append(advise(problem, Hint("Adapter.save", is_call=True)))
    if not report.dry_run:
        warn_loss(report.losses[-1])


def convert(
    src: PathLike | Model | Record,
    dst: PathLike,
    encoding: EncodingRule = None,
    at: Any = None,
    names: str | None = None,
    dry_run: bool = False,
    *,
    pre_tokenizer: str | None = None,
    download: bool = True,
    **options: Any,
) -> Report:
    """Streams a model into the format of `dst`'s extension, or else a Hugging Face folder.

    `encoding` is None to keep the stored bytes; a name, for each float or quantized matrix that it
    fits; a mix, such as "q4_k_m"; a mapping from globs to names; or a function from a Tensor to a
    name. In the last two, None keeps a tensor's bytes and "skip" leaves it out. A mapping's key
    None gives the name or mix for what no glob matches. `at` names a generation of an HK file.

    `mix` is any of llama-quantize's names, and `size` is the most that a GGUF may take: either
    decides what no glob in `encoding` does. `imatrix` is the path of an importance matrix or a
    calibration, or a Model that holds one.

    `names` is "keep", "gguf" or "hf". The default is "gguf" for a GGUF, "hf" for a folder, and
    otherwise "keep". A glob may match a tensor's old name or its new one; a function sees the new.
    `pre_tokenizer` is llama.cpp's name for a tokenizer's way of splitting text, if it is unknown.
    `architecture` is the path of the description of a family that is not in `ARCHITECTURES`.
    With `download=False`, a model on the Hub streams through without a local copy.
    """
    if not isinstance(src, Model | Record):
        model = open(src, at=at, download=download)
    elif at is None:
        model = as_model(src)
    else:
        raise ValueError("at applies to a path: check the generation out, and pass that model")
    naming = {"names": names or "auto", "pre_tokenizer": pre_tokenizer}
    report = _write(model, dst, encoding, dry_run, options | naming)
    if _core.output_format(path_bytes(dst), options.get("format")) == "gguf":
        _note_adapter(model, report)
    return report


def set_metadata(
    path: PathLike, updates: Mapping[str, Any], *, progress: Progress = None
) -> Report:
    """Sets keys, or removes those given as None, by replacing the file atomically.

    A plain number or list takes the stored type of the value that it replaces, if it fits.
    """
    values = tuple(None if updates[key] is None else encode_entry(updates, key) for key in updates)
    with watched("write", None, progress) as run:
        report = Report._from_core(
            _core.set_metadata(path_bytes(path), tuple(map(to_bytes, updates)), values, run)
        )
    for loss in report.losses:
        warn_loss(loss)
    return report


def seal(path: PathLike, *, progress: Progress = None) -> None:
    """Stores the SHA-256 of a whole HK file in its header. The next edit checks and clears it.

    Each shard of a set gets its own, whichever names the set.
    """
    with watched("seal", None, progress) as run:
        _core.seal(path_bytes(path), run)
