"""A model: named tensors with their metadata."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from . import _core, _options
from ._configs import parse_object
from ._origin import Origin, open_origin
from ._renaming import Renamed, Renaming, pairs_of, subset
from ._running import quiet, watched
from ._shown import Shown
from ._spread import Result, spread
from ._text import to_bytes
from .errors import FormatError, Hint, UnsupportedError, advise, warn, warn_loss
from .metadata import FILES, HEADER, METADATA, Table
from .record import Record
from .results import ModelStats, Outliers
from .tensor import Tensor, find_outliers, measure

if TYPE_CHECKING:
    import torch
    from pandas import DataFrame

    from ._running import Progress
    from ._spread import Executor
    from ._text import PathLike


SCHEMES = tuple(_core.schemes())
"""The values of a config's quant_method that can be unpacked."""


class Model(Shown, Mapping[str, Tensor]):
    """A read-only mapping from names to tensors, in stored order. Get one from `open`."""

    def __init__(self, handle: _core.ModelHandle, origin: Origin | None = None) -> None:
        self._open_handle: _core.ModelHandle | None = handle
        self._origin = origin
        format, path, _ = _core.model_info(handle)
        self.format = format or ""
        """"hk", "p64", "gguf", "safetensors" or "pytorch"."""
        self.path = os.fsdecode(path or b"")
        """The absolute path that was opened, or an hf:// path with its commit."""

    @property
    def _handle(self) -> _core.ModelHandle:
        handle = self._open_handle
        if handle is None:
            raise ValueError(f"{self.path}: the model is closed")
        return handle

    @property
    def metadata(self) -> Table:
        """The key/value pairs. Long arrays are decoded when they are read."""
        return Table(self._handle, METADATA)

    @property
    def header(self) -> Table:
        """The format's own fields."""
        return Table(self._handle, HEADER)

    @property
    def files(self) -> Table:
        """The config and tokenizer files of a Hugging Face folder, as bytes by name."""
        return Table(self._handle, FILES)

    @property
    def config(self) -> dict[str, Any]:
        """Its config.json, or for a GGUF the one that its metadata gives. Empty if it has none."""
        from . import _networks

        return _networks.config(self)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the tensors, the same in every container."""
        return _core.model_fingerprint(self._handle, quiet())

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._open_handle is None

    def select(self, pattern: str, *more: str) -> Model:
        """A model of the tensors whose names match any of the globs, with the same metadata.

        Besides *, ? and [a-z], a glob may hold whole numbers as cards print them: {0-3,8}.
        """
        globs = map(to_bytes, (pattern, *more))
        matches = {name for glob in globs for name in _core.model_names(self._handle, glob)}
        return Model(subset(self._handle, (name for name in self if name in matches)), self._origin)

    def rename(self, renaming: Renaming) -> Model:
        """A lazy model with new names, from a mapping or a function, and the same metadata.

        A tensor that the mapping lacks, or for which the function gives None, keeps its name.
        Packed weights are unpacked first, so that none is parted from its scales.
        """
        unpacked = self.unpack()
        names, origin = tuple(unpacked), unpacked._origin
        pairs = pairs_of(renaming, names)
        handle = _core.model_rename(unpacked._handle, pairs)
        return Model(handle, Renamed(handle, origin, names, pairs) if origin else None)

    def unpack(self) -> Model:
        """A lazy model in which each packed weight, such as FP8 or GPTQ, is one tensor.

        The tensor has the weight's own name, and is in the block type that holds its values
        exactly, or else f32. With nothing packed, this gives the model itself.
        """
        handle = _core.model_unpack(self._handle)
        if handle is None:
            return self
        origin = self._origin
        if origin is None:
            return Model(handle)
        if origin.handle is self._handle:
            return Model(handle, origin.unpacked(handle))
        return Model(handle, Renamed(handle, origin, tuple(self), ()))

    def _packing(self) -> list[str]:
        """A caution, if its config names a scheme. Unpacking would tell more, but reads scales."""
        config = {}
        with suppress(FormatError):  # a model with a broken config can still be looked at
            config = parse_object(self.files.get("config.json", b"{}"), self.path)
        settings = config.get("quantization_config")
        scheme = settings.get("quant_method") if isinstance(settings, dict) else None
        scheme = "mlx" if isinstance(config.get("quantization"), dict) else scheme
        if scheme not in SCHEMES:
            return []
        problem = f"these are {scheme}'s codes and scales: for the weights, open the model with"
        return [advise(problem, Hint("unpack", True))]

    def stats(
        self,
        bins: int = 64,
        threads: int | None = None,
        *,
        progress: Progress = None,
        executor: Executor | None = None,
    ) -> ModelStats:
        """Each tensor's `stats()`. Those that cannot be decoded are skipped with a `LossWarning`.

        `executor` shares out the tensors. It is anything with the `submit` of concurrent.futures,
        a dask.distributed Client included. Its workers open the file themselves, and use one
        thread each unless `threads` says otherwise.
        """
        for caution in self._packing():
            warn(caution, UserWarning)
        work = partial(measure, bins=bins)
        stats = ModelStats(self._measure_each("stats", work, threads, progress, executor))
        if reasons := list(stats.skipped.values()):
            warn_loss(
                f"no statistics for {len(reasons)} of {len(self)} tensors, which the result's "
                f".skipped lists: {reasons[0]}"
            )
        return stats

    def outliers(
        self,
        k: int = 20,
        threads: int | None = None,
        *,
        progress: Progress = None,
        executor: Executor | None = None,
    ) -> Outliers:
        """The k values that are furthest from their own tensor's mean, in its standard deviations.

        Packed weights are unpacked first. The rest is as in `stats`.
        """
        work = partial(find_outliers, k=k)
        found = self.unpack()._measure_each("outliers", work, threads, progress, executor).values()
        if reasons := [each for each in found if isinstance(each, str)]:
            warn_loss(f"{len(reasons)} of {len(found)} tensors were not searched: {reasons[0]}")
        every = (outlier for each in found if not isinstance(each, str) for outlier in each)
        return Outliers(heapq.nlargest(k, every, key=lambda outlier: outlier.sigmas))

    def _measure_each(
        self,
        label: str,
        work: Callable[..., Result],
        threads: int | None,
        progress: Progress,
        executor: Executor | None,
    ) -> dict[str, Result | str]:
        """For each tensor, ``work(tensor, run=run)``, or why it cannot be decoded."""
        tensors = list(self.values())
        sizes = [tensor.nbytes for tensor in tensors]
        with watched(label, threads, progress) as run:
            results = spread(partial(_result_or_reason, work), tensors, sizes, run, executor)
        return dict(zip(self, results, strict=True))

    def state_dict(self, dtype: torch.dtype | str | None = None) -> dict[str, torch.Tensor]:
        """Torch tensors under the names of its Hugging Face checkpoint, unpacked.

        A tied head is there, as the same tensor as the embedding. `dtype` is for every float
        tensor; without it each is as `Tensor.torch` gives it.
        """
        from . import _networks

        return _networks.state_dict(self, dtype)

    def to_transformers(self, model_class: Any = None, **options: Any) -> Any:
        """The network that `from_pretrained` would load from this model as a folder.

        `model_class`, which may be an Auto class, replaces the one that the config names. The
        options are those of `from_pretrained`, such as `dtype`. No file is written.
        """
        from . import _networks

        return _networks.to_transformers(self, model_class, options)

    def to_pandas(self) -> DataFrame:
        """A row for each tensor: layer, shape, encoding, size, nbytes and bits_per_weight."""
        from .display import frames

        return frames.of_model(self)

    def close(self) -> None:
        """Lets go of the file. Tensors and arrays that were taken from it stay valid."""
        self._open_handle = self._origin = None

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise KeyError(name)
        return Tensor(_core.model_get(self._handle, to_bytes(name), True), self._origin)

    def __contains__(self, name: object) -> bool:
        return (
            isinstance(name, str)
            and _core.model_get(self._handle, to_bytes(name), False) is not None
        )

    def get(self, key: str, default: Any = None) -> Any:
        """The tensor of that name, or `default`."""
        return self[key] if self.__contains__(key) else default  # a miss would seek near names

    def __iter__(self) -> Iterator[str]:
        return iter(_core.model_names(self._handle))

    def __len__(self) -> int:
        return _core.model_info(self._handle)[2]

    # Mapping would compare every tensor, and so be unhashable.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{len(self)} tensors"
        source = f" {self.path!r} {self.format}," if self.path else ","
        return f"<Model{source} {state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        handle = self._handle
        if self._origin is None:
            raise TypeError("only a model that was opened from a file can be pickled")
        names = None if handle is self._origin.handle else list(self)
        return (_restore, (self._origin, self._origin.identity, names))

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        names = tuple(self)
        if self._origin is None:
            return tuple((name, self[name].__dask_tokenize__()) for name in names)
        return (self._origin.token(), names)

    def _ipython_key_completions_(self) -> list[str]:
        return [] if self.closed else list(self)


def _result_or_reason(work: Callable[..., Result], tensor: Tensor, run: _core.Run) -> Result | str:
    try:
        return work(tensor, run=run)
    except UnsupportedError as error:
        return str(error)


def _restore(origin: Origin, identity: str, names: list[str] | None) -> Model:
    origin.require(identity)
    return Model(origin.handle if names is None else subset(origin.handle, names), origin)


def open(
    path: PathLike,
    at: Any = None,
    verify: bool | None = None,
    mmap: bool = True,
    *,
    names: str | None = None,
    unpack: bool = False,
    architecture: PathLike | None = None,
    adapters: Any = (),
    download: bool = True,
) -> Model:
    """Opens a file, any shard of a set, an index or a Hugging Face folder, by what it holds.

    A path of the form hf://org/name[@revision][/file], or the address of a page on the Hub, is
    fetched into the Hugging Face cache. With `download=False`, only what is read is fetched.

    `at` names a generation of an HK file's history; without it the model is the base. `verify=True`
    checks an HK tensor's checksum when it is first read, and `verify=False` skips P64's. With
    `mmap=False` the file is read into memory, and so cannot be truncated under its readers.
    `unpack=True` gives each packed weight as one tensor: see `Model.unpack`. `names`, "gguf" or
    "hf", shows the model as `convert` would write it, and `architecture` is as there.

    `adapters` are paths, `Adapter` objects or (either, strength), or a mapping from either to
    strengths. They apply in order to the unpacked model, as it is read.
    """
    options = {
        "verify": verify,
        "mmap": bool(mmap),
        "unpack": bool(unpack),
        "names": names,
        "architecture": architecture,
    }
    from . import _adapted  # adapters are planned on Models

    if listed := list(_adapted.with_strengths(adapters)):
        options |= {"unpack": True, "names": None}
    origin = open_origin(path, at, _options.for_core(_options.OPEN, options), download)
    if listed:
        shown = _options.for_core(_options.OPEN, {"names": names})
        origin = _adapted.with_adapters(origin, listed, shown)
    return Model(origin.handle, origin)


def opened(source: Any) -> Any:
    """The Model of a path or a Record, and anything else as it is."""
    if isinstance(source, Record):
        return open(source.path, at=source)
    return open(source) if isinstance(source, str | os.PathLike) else source
