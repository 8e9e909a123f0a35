"""Extracting a rank-16 LoRA from a full fine-tune of a bf16 Llama, file to file, beside mergekit.

python benchmarks/extract.py [LAYERS] runs it on models of another size.
"""

import shutil
import sys
from pathlib import Path

import combine
import harness
import merge


def ours(folder: Path) -> str:
    base, tuned, out = (str(folder / name) for name in ("base", "a", "ours"))
    return f"import weightbox as wb; wb.extract_lora({base!r}, {tuned!r}, 16).save({out!r})"


def main(layers: int = merge.LAYERS) -> None:
    from mergekit.scripts import extract_lora

    with harness.scratch() as folder:

        def clear() -> None:
            shutil.rmtree(folder / "ours", ignore_errors=True)

        def theirs() -> None:
            """It copies the embedding and the head, where we also decompose them."""
            paths = {"--base-model": "base", "--model": "a", "--out-path": "theirs"}
            words = [f"{flag}={folder / name}" for flag, name in paths.items()]
            extract_lora.main([*words, "--max-rank=16", "--quiet"], standalone_mode=False)

        combine.write_models(folder, layers, tuned=("a",))
        size = (folder / "base" / "model.safetensors").stat().st_size / merge.MIB
        memory = harness.peak_private_mib(ours(folder))
        (seconds,) = harness.race(lambda: exec(ours(folder), {}), rounds=2, between=clear)
        (peer,) = harness.race(theirs, rounds=1)
    harness.table(
        f"Extracting a LoRA of rank 16 from {size:.0f} MiB of bf16",
        ["Seconds", "Peak private MiB", "mergekit's seconds, after its imports"],
        [[seconds, memory, peer]],
    )
    harness.target("extraction: times faster than mergekit", peer / seconds, at_least=10)
    harness.target("extraction: private MiB", memory, at_most=256)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
