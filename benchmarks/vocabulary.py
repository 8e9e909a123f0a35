"""Converting a tokenizer of 250,000 tokens, beside the classes that llama.cpp's converter uses."""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download

import harness
import weightbox as wb

sys.path.append(str(harness.ROOT / "tests" / "python"))

from language_models import llama


def make_folder(folder: Path) -> None:
    """XLM-RoBERTa's pieces as BPE, in the form of Gemma's tokenizer.json."""
    whole = json.loads(
        Path(hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")).read_bytes()
    )
    pieces = [piece for piece, _ in whole["model"]["vocab"]]
    vocab = {
        token: index for index, token in enumerate(pieces + [f"<0x{b:02X}>" for b in range(256)])
    }
    cuts = ([piece[:cut], piece[cut:]] for piece in pieces for cut in range(1, len(piece)))
    merges = [pair for pair in cuts if pair[0] in vocab and pair[1] in vocab]
    whole |= {
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocab, "merges": merges},
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": None,
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}]},
    }
    files = {
        "tokenizer.json": json.dumps(whole, indent=2, ensure_ascii=False).encode(),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    llama(folder, files=files, vocabulary=len(vocab), width=8, layers=1)


def with_gguf_py(folder: Path, path: Path) -> None:
    tokens, scores, types = zip(*gguf.LlamaHfVocab(folder).all_tokens(), strict=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types(types)
    gguf.SpecialVocab(folder, n_vocab=len(tokens)).add_to_gguf(writer, quiet=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def main() -> None:
    with harness.scratch() as scratch:
        folder, path = scratch / "model", scratch / "model.gguf"
        make_folder(folder)
        ours, theirs = harness.race(
            lambda: wb.convert(folder, path),
            lambda: with_gguf_py(folder, scratch / "peer.gguf"),
            rounds=2,
        )
        (back,) = harness.race(lambda: wb.convert(path, scratch / "back", overwrite=True), rounds=2)
    harness.table(
        "A tokenizer of 250,000 tokens, in seconds",
        ["", "weightbox", "gguf-py with transformers"],
        [["Folder to GGUF", ours, theirs], ["GGUF to folder", back, ""]],
    )
    harness.target("Tokenizer to GGUF, times faster than gguf-py", theirs / ours, at_least=10)
