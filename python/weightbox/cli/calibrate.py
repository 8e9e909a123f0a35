"""calibrate."""

from __future__ import annotations

import errno
import os
from typing import Any

from .._hub_address import is_on_hub
from .._optional import need
from ..calibration import calibrate
from ..display.text import human_bytes
from ..errors import DataError, Error
from ..hub import local_path
from ..model import open as open_model
from . import files
from .command import Arguments, Command, Outcome, Parser, UsageError, positive


def _configure(parser: Parser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face folder, or hf://org/name")
    add("text", metavar="TEXT", help='a UTF-8 file, or "-" for standard input')
    add("out", metavar="OUT", help="the calibration, a GGUF")
    add(
        "--context",
        type=positive,
        default=512,
        metavar="N",
        help="tokens in a chunk (default: 512)",
    )
    add("--chunks", type=positive, metavar="N", help="use only the first N chunks")
    help = "the most that the second moments may take (default: 2GB)"
    add("--memory", default="2GB", metavar="SIZE", help=help)
    parser.flag("--no-sensitivity", "skip the backward passes, which only --size uses")
    help = "torch's name for where to run (default: cuda if there is one, else cpu)"
    add("--device", metavar="NAME", help=help)
    help = "the type to run in (default: float32 on a cpu, else the model's own)"
    add("--dtype", choices=("float32", "bfloat16", "float16"), help=help)


def _read_text(path: str) -> str:
    try:
        return files.read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8: see byte {error.start}") from None


def _chunks(tokenizer: Any, text: str, length: int) -> list[list[int]]:
    """Each starts as the tokenizer starts a text, so with a first token if the model has one."""
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    start = [id for id in tokenizer("")["input_ids"][:1] if id == tokenizer.bos_token_id]
    step = max(length - len(start), 1)
    return [start + ids[at : at + step] for at in range(0, len(ids), step)]


def _load(folder: str, arguments: Arguments) -> Any:
    torch, transformers = (need(name, "calibrate") for name in ("torch", "transformers"))
    try:
        device = torch.device(arguments.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:  # the second is for a build without the device
        raise UsageError(f"--device: {error}") from None
    dtype = arguments.dtype or ("float32" if device.type == "cpu" else "auto")
    transformers.logging.disable_progress_bar()
    loader = transformers.AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype=dtype, trust_remote_code=False).to(device)
    longest = getattr(model.config, "max_position_embeddings", None) or arguments.context
    if arguments.context > longest:
        raise UsageError(f"the model takes at most {longest} tokens: pass --context {longest}")
    return model


def _require_folder(path: str) -> None:
    if not os.path.isdir(path):
        raise NotADirectoryError(errno.ENOTDIR, "there is no such folder", path)


def _model_folder(path: str) -> str:
    folder = os.fspath(local_path(path))
    if os.path.isfile(folder):
        reason = "it is a file: weightbox convert makes a folder of a model"
        raise NotADirectoryError(errno.ENOTDIR, reason, folder)
    _require_folder(folder)
    return folder


def _check_paths(arguments: Arguments) -> None:
    """Before the download and the run, which may take hours."""
    if not is_on_hub(arguments.model):
        _model_folder(arguments.model)
    _require_folder(os.path.dirname(arguments.out) or ".")
    if os.path.exists(arguments.out) and not _is_calibration(arguments.out):
        reason = "it exists, and is no calibration: remove it, or name another"
        raise FileExistsError(errno.EEXIST, reason, arguments.out)


def _is_calibration(path: str) -> bool:
    try:
        with open_model(path) as model:
            return bool(model.metadata.get("general.type") == "imatrix")
    except Error:
        return False


def _calibrate(arguments: Arguments) -> Outcome:
    _check_paths(arguments)
    text = _read_text(arguments.text)
    need("torch", "calibrate")
    tokenizers = need("transformers", "calibrate").AutoTokenizer
    folder = _model_folder(arguments.model)
    tokenizer = tokenizers.from_pretrained(folder, trust_remote_code=False)
    chunks = _chunks(tokenizer, text, arguments.context)[: arguments.chunks]
    if not chunks:
        raise DataError(f"{arguments.text} holds no text")
    calibration = calibrate(
        _load(folder, arguments),
        chunks,
        memory=arguments.memory,
        sensitivity=not arguments.no_sensitivity,
        dataset=os.path.basename(arguments.text),
    )
    nbytes, tokens = calibration.save(arguments.out).nbytes, sum(map(len, chunks))
    data = {"path": arguments.out, "nbytes": nbytes, "tokens": tokens}
    return Outcome(data, [f"wrote {arguments.out}: {tokens:,} tokens, {human_bytes(nbytes)}"])


COMMANDS = (
    Command(
        "calibrate",
        "MODEL TEXT OUT",
        "learn a model's inputs from a text, for --imatrix",
        "Runs a model over a text with torch and transformers, and saves the second moments of "
        "each matrix's inputs. With that file, convert makes up for each rounding error in the "
        "columns still to come. llama-quantize reads it as an importance matrix.",
        ("my-model/ text.txt calibration.gguf", "my-model/ text.txt calibration.gguf --memory 8GB"),
        _configure,
        _calibrate,
    ),
)
