"""Writes the fuzzers' first inputs: make_seeds.py BLIND_CORE FOLDER.

BLIND_CORE is the extension built with blind.c, so the files carry the checksums that the targets
compute. The seeds are small and hold one feature each, which is what a fuzzer mutates best.
"""

import contextlib
import importlib.util
import json
import pickle
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import calibrations
import gguf_builder as gguf
import hk_builder as hk
import p64_builder as p64
import pytorch_builder as pt
from models import weights

BLIND = 0x5A
METADATA = {"text": "é\n", "int": -3, "real": 0.5, "yes": True, "words": ["a", ""], "ints": [1, 2]}
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "rope_theta": 1e4,
    "rope_scaling": {"factor": 2.0},
    "eos_token_id": [1, 2],
}
TOKENIZER = {
    "added_tokens": [{"id": 3, "content": "<s>", "special": True}],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b", ["b", "a"]]},
}


def import_blind(library):
    if "weightbox" in sys.modules:
        sys.exit("weightbox was imported too soon, so the seeds would have real checksums")
    spec = importlib.util.spec_from_file_location("weightbox._core", library)
    sys.modules[spec.name] = core = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    p64.crc32c = lambda data: BLIND if data else 0
    return importlib.import_module("weightbox")


def written(wb, format, tensors, metadata=None, **options):
    path = Path(f"seed.{format}")
    small = {"hk": {"alignment": 8}, "p64": {"page_size": 256}}.get(format, {})
    wb.save(path, tensors, metadata, **small, **options)
    data = path.read_bytes()
    path.unlink()
    return data


def each_encoding(wb, format):
    from weightbox._encodings import ENCODINGS

    for name, encoding in ENCODINGS.items():
        with contextlib.suppress(wb.Error, ValueError):
            if encoding.block_bytes:
                shape = 2, max(encoding.block_elements, 3)
                size = 2 * shape[1] // encoding.block_elements * encoding.block_bytes
                tensor = wb.Tensor.from_bytes(bytes(i % 61 for i in range(size)), name, shape)
            else:
                tensor = wb.quantize(weights(2, 32) * np.tile([1, 0, 0, 1], 8), name)
            yield written(wb, format, {"w": tensor})
    tensors = {"a": weights(2, 3), "b": np.arange(3), "none": weights(0, 2)}
    yield written(wb, format, tensors, METADATA)


def hugging_face_folder(wb):
    folder = Path(tempfile.mkdtemp(dir="."))
    wb.save(folder / "model.safetensors", {"model.layers.0.mlp.up_proj.weight": weights(2, 4)})
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "add_bos_token": true}')
    return folder


def with_files(wb, **options):
    wb.convert(hugging_face_folder(wb), "converted", **options)
    return Path("converted").read_bytes()


def json_seeds(wb):
    for value in METADATA, CONFIG, TOKENIZER, [None, False, -0.0, 1e-300, 2**64 - 1, "😀\\\0"]:
        yield json.dumps(value).encode()
        text = json.dumps(value, indent=1, ensure_ascii=False).replace("\n", "\r\n")
        yield from (text.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be"))
    yield b"[" * 64 + b"]" * 64


def safetensors_seeds(wb):
    yield from each_encoding(wb, "safetensors")
    yield written(wb, "safetensors", {"model.layers.0.self_attn.q_proj.weight": weights(2, 4)})


def llama_gguf():
    names = "blk.0.attn_q.weight", "blk.1.ffn_up.weight", "token_embd.weight", "rope_freqs.weight"
    blobs = p64.blobs_of({name: weights(1, 32) for name in names})
    return p64.write_gguf(Path("llama.gguf"), p64.LLAMA_KEYS, blobs)


def gguf_seeds(wb):
    yield from each_encoding(wb, "gguf")
    yield llama_gguf().read_bytes()
    numbers = [kind for kind in range(13) if kind not in (gguf.STRING, gguf.ARRAY)]
    yield gguf.build([(str(kind), kind, 1) for kind in numbers], version=2)
    yield gguf.build([(str(kind), gguf.ARRAY, (kind, [0, 1])) for kind in numbers])
    yield gguf.build([("nested", gguf.ARRAY, (gguf.ARRAY, [(gguf.STRING, ["a"]), (gguf.U8, [])]))])
    unknown = [("w", (2,), 999, bytes(8)), ("v", (), 0, bytes(4))]
    yield gguf.build([("general.alignment", gguf.U32, 8)], unknown, alignment=8)
    yield gguf.build([("split.no", gguf.U16, 0), ("split.count", gguf.U16, 2)])


def hk_entries():
    values, scale = weights(4, 8) * np.tile(np.float32([1, 0, 0, 1]), 2), struct.pack("<f", 2)
    yield hk.Entry("w", 0, values.shape, hk.pack_bitmask(values), sparsity=1)
    yield hk.Entry("w", hk.SPARSE_F16, values.shape, hk.pack_half_bitmask(values), sparsity=1)
    yield hk.Entry("w", 0, values.shape, hk.pack_2_4(values), sparsity=3)
    yield hk.Entry("w", 0, values.shape, hk.pack_bsr(values, 2, 1), sparsity=2)
    yield hk.Entry("w", hk.DQ8, values.shape, bytes(32), scale, values.tobytes())
    yield hk.Entry("w", hk.NULL_REF, (1 << 15, 1 << 15), sparsity=4)
    yield hk.Entry("w", 0, (2, 4, 4), values.tobytes(), layout=1)
    yield hk.Entry("w", 0, values.shape, hk.pack_tiles(values, 16, 8), layout=3)
    for private, scales in (0x55, scale), (0x62, b"\x7f"), (0x63, b"\x38\x38"):
        yield hk.Entry("w", private, values.shape, bytes(range(16)), scales)


def hk_seeds(wb):
    yield from each_encoding(wb, "hk")
    yield from (hk.build([entry], align=8) for entry in hk_entries())
    yield with_files(wb, format="hk", alignment=8)
    yield written(wb, "hk", wb.open(llama_gguf()), wb.open("llama.gguf").metadata, seal=True)
    tied = [hk.f32("a", [1, 2]), hk.Entry("b", hk.SHARED_REF, (2,), tie="a")]
    yield hk.build([*tied, hk.Entry("c", hk.SHARED_REF, (2,))], {"cli_pruning_ratio": 0.5}, align=8)
    yield hk.build(tied, align=8, v2=True, version_major=2, metadata_last=True)
    arrays = {"tokenizer.tokens": hk.string_blob([b"a", b"bc"]), "n": hk.number_blob([1], "f4")}
    yield hk.build([], {**arrays, "json": (hk.JSON, b'[1, "a"]'), "weightbox.later": b"x"}, align=8)
    yield hk.build(tied, align=8, appendix=hk.record(b"note", b"payload"))


def p64_seeds(wb):
    yield from each_encoding(wb, "p64")
    yield with_files(wb, format="p64", page_size=256)
    for options in {}, {"revision": 2}, {"ffn": "ternary"}, {"ffn": "q4_0"}:
        wb.convert(llama_gguf(), "llama.p64", page_size=256, **options)
        yield Path("llama.p64").read_bytes()
    blobs = [p64.hashed("blk.0.ffn_up.0.weight"), p64.hashed("v.blk.1.ln1.bias")]
    tokenizer = p64.q42t(["a", "b"], [("a", "b")], stops=[1])
    for more in {}, {"ple": bytes(range(64))}, {"experts": (2, 1)}:
        extension = p64.extension_record(struct.pack("<I", 1).ljust(76, b"\0"), **more)
        file = p64.build(blobs, layers=1, tokenizer=tokenizer, extension=extension)
        file.put(file.header.checksums, file.checksums())
        yield bytes(file.data)


def operation_sets(wb):
    from weightbox import operations as op

    low_rank = op.LowRank("w", weights(2, 8), weights(4, 2), 0.5)
    yield [low_rank, op.Rescale("w", weights(4))]
    yield [op.LowRank("w", weights(1, 4), weights(8, 1), transposed=True)]
    yield [op.Add("v", weights(3), 2.0), op.ReplaceRows("w", weights(1, 8), np.array([3]))]
    yield [op.Replace("new", weights(2)), op.Copy("twin", "w"), op.Remove("v")]
    yield [op.Delta("w", weights(4, 8, seed=1))]
    yield [op.SetMetadata(key, value) for key, value in METADATA.items()]
    yield [op.SetFile("config.json", b"{}"), op.SetMetadata("text", None)]


def lineage_seeds(wb):
    def fresh():
        base = written(wb, "hk", {"w": weights(4, 8), "v": weights(3)})
        Path("tuned.hk").write_bytes(base)
        return wb.Lineage("tuned.hk")

    for operations in operation_sets(wb):
        lineage = fresh()
        for on in "base", "head":
            with contextlib.suppress(wb.Error, KeyError, ValueError):
                lineage.append(operations, on=on, name="n", metrics={"loss": 1}, details={"k": 1})
                yield Path("tuned.hk").read_bytes()
    lineage = fresh()
    for seed in range(1, 4):
        lineage.append_delta({"w": weights(4, 8) + np.eye(4, 8, seed, np.float32)})
    lineage.rollback(2)
    yield Path("tuned.hk").read_bytes()
    for dtype in "f2", "f4":  # differences: sparse, dense, and with a table for one exponent
        values = (1 + weights(400) / 64).astype(dtype)
        for stride in 50, 1:
            Path("tuned.hk").write_bytes(written(wb, "hk", {"w": values}))
            moved = values.copy()
            moved[::stride] += (weights(400)[::-stride] / 256).astype(dtype)
            wb.Lineage("tuned.hk").append_delta({"w": moved})
            yield Path("tuned.hk").read_bytes()
    lineage = fresh()
    for kind in "code_eval", "lora_adapter":
        lineage.append_record(kind, b"opaque", name=kind, target="w")
    yield Path("tuned.hk").read_bytes()
    Path("tuned.hk").write_bytes(written(wb, "hk", {"m.weight": weights(2, 2)}))
    self_play = {"rank": 1, "scaling": 2.0, "A": weights(1, 2), "B": weights(2, 1)}
    wb.Lineage("tuned.hk").append_record("lora_adapter", pt.checkpoint(self_play), target="m")
    yield Path("tuned.hk").read_bytes()


def checkpoint_contents():
    storage = weights(24)
    yield {"w": weights(2, 3), "half": weights(2).astype("f2"), "wide": np.arange(2, dtype="u2")}
    yield [pt.View(storage, 1, (2, 3, 2), (1, 2, 9)), pt.View(storage, 0, (4, 2), (0, 1))]
    yield {"p": pt.call("torch._utils._rebuild_parameter", weights(1), True, {})}
    yield {"w": weights(1), "args": pt.call("a.B", weights(1)), 1: METADATA, (): b"\xff"}


def pytorch_seeds(wb):
    for index, contents in enumerate(checkpoint_contents()):
        yield (data := pt.checkpoint(contents, zip64=index % 2))
        yield data[: data.index(b"archive/version") - 70]


def pickle_seeds(wb):
    for contents in checkpoint_contents():
        yield pt.entries(contents)["data.pkl"]
    for protocol in 2, 4:
        yield pickle.dumps([METADATA, METADATA, {1}, 2**63, None, Path("x"), b"a"], protocol)


def run_of_files(files):
    return b"".join(b"%b\n%b\n====\n" % (name.encode(), data) for name, data in files.items())


def family_seeds(wb):
    import described  # these import weightbox, which must find the blind core
    import language_models

    def seed(folder, **files):
        model = wb.open(folder)
        lines = (" ".join([name, *map(str, tensor.shape)]) for name, tensor in model.items())
        files |= {"config.json": model.files["config.json"], "tensors": "\n".join(lines).encode()}
        return run_of_files(files)

    yield seed(described.folder("chorus"), **{"family.json": json.dumps(described.FAMILY).encode()})
    yield seed(language_models.gpt2("gpt2"))
    scaling = {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}
    for number, (name, family) in enumerate(wb.ARCHITECTURES.items()):
        config = {"model_type": next(iter(family["model_types"])), "head_dim": 8}
        own = {"family.json": json.dumps(dict(family)).encode()} if number % 2 else {}
        yield seed(
            language_models.llama(
                f"family-{name}", config | (scaling if number % 3 else {}), layers=1
            ),
            **own,
        )


def tokenizer_seeds(wb):
    import language_models  # these import weightbox, which must find the blind core
    import tokenizer_files

    for number, files in enumerate(map(tokenizer_files.encoded, tokenizer_files.KINDS.values())):
        for padding in range(6):  # the size picks the rows and the family's options
            yield run_of_files(files) + bytes(padding)
        nothing = {"tokenizer.json": None, "tokenizer_config.json": None}
        wb.convert(language_models.llama(f"tokenizer-{number}", files=nothing | files), "m.gguf")
        keys = wb.open("m.gguf").metadata
        yield written(wb, "gguf", {}, {k: keys[k] for k in keys if k.startswith("tokenizer.")})


def packed_seeds(wb):
    import packed_checkpoints  # likewise

    def seed(config, tensors):
        lines = (
            f"{name} {t.encoding} {' '.join(map(str, t.shape))}" for name, t in tensors.items()
        )
        data = b"".join(tensor.raw.tobytes() for tensor in tensors.values())
        return b"\0".join([json.dumps(config).encode(), "\n".join(lines).encode(), data])

    for kind in packed_checkpoints.KINDS:
        packed = packed_checkpoints.make(kind, (32 if "gptq" in kind else 8, 64))
        yield seed(packed.config, wb.open(packed_checkpoints.save(kind, packed)))
    codes, scales = np.ones((2, 2, 1, 16), "u1"), np.full((2, 2, 1), 127, "u1")
    wb.save("m.hk", {"e_blocks": codes, "e_scales": scales})
    yield seed({}, wb.open("m.hk"))
    wb.save("m.hk", {"a.weight": wb.quantize(weights(2, 2, 64), "nvfp4"), "a.scale": weights(2)})
    yield seed({}, wb.open("m.hk"))


def calibration_seeds(wb):
    x = np.stack([calibrations.inputs(32, seed) for seed in range(2)])
    seen = {"blk.0.attn_q.weight": x[:1], "blk.0.ffn_up_exps.weight": x}
    apart = {f"h.0.experts.{i}.up_proj.weight": x[i : i + 1] for i in range(2)}
    moments = {"h.0.q_proj.weight.moments": calibrations.moments(x[:1])}
    moments["blk.0.attn_q.weight.sensitivity"] = np.ones((1, 2), np.float32)
    sharing = {"imatrix.moments.blk.0.attn_q.weight": "h.0.q_proj.weight"}
    for padding in b"", b"\0":  # the size picks a mix or a size
        yield calibrations.dat(seen, tail=bool(padding))
        yield calibrations.dat(apart | {"h.0.qkv_proj.weight" + "_" * len(padding): x[:1]})
        tensors = calibrations.importance(seen) | moments
        yield written(wb, "gguf", tensors, calibrations.HEADER | sharing) + padding


def folder_seeds(wb):
    def joined(folder):
        return run_of_files({path.name: path.read_bytes() for path in sorted(folder.iterdir())})

    for padding in range(7):  # the size picks what the target converts to
        yield joined(hugging_face_folder(wb)) + bytes(padding)
    tensors = {name: weights(2, 32) for name in "abc"}
    for name, options in ("model.safetensors", {}), ("m.hk", {"alignment": 8}), ("m.gguf", {}):
        folder = Path(tempfile.mkdtemp(dir="."))
        wb.save(folder / name, tensors, max_shard_size=512, **options)
        yield joined(folder)
        for index in folder.glob("*.json"):
            index.unlink()
            yield joined(folder)


def main(library, folder):
    wb, folder = import_blind(library), Path(folder).resolve()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        formats = safetensors_seeds, gguf_seeds, hk_seeds, p64_seeds, pytorch_seeds
        for make in (
            json_seeds,
            pickle_seeds,
            *formats,
            lineage_seeds,
            folder_seeds,
            calibration_seeds,
            tokenizer_seeds,
            family_seeds,
            packed_seeds,
        ):
            target = folder / make.__name__.removesuffix("_seeds")
            target.mkdir(parents=True, exist_ok=True)
            for number, data in enumerate(make(wb)):
                (target / f"seed-{number:02}").write_bytes(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
