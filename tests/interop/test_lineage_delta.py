"""Real fine-tunes as deltas on their bases."""

import json
from pathlib import Path

import numpy as np
import zstandard
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

import weightbox as wb

BASE = "distilbert/distilbert-base-uncased"
TUNED = f"{BASE}-finetuned-sst-2-english"


def download(name):
    return Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))


def plain_xor_size(base, tuned):
    """zstd level 3 of one stream: each tensor XOR the base's, or itself if the base has none."""
    stream, size = zstandard.ZstdCompressor(level=3).compressobj(), 0
    for name, values in tuned.items():
        earlier = base[name].view("u4") if name in base else 0
        size += len(stream.compress(values.view("u4") ^ earlier))
    return size + len(stream.flush())


def test_it_checks_out_bit_for_bit_and_beats_zstd_of_the_plain_xor(tmp_path):
    base, tuned = download(BASE), download(TUNED)
    wb.convert(base, tmp_path / "model.hk")
    lin = wb.Lineage(tmp_path / "model.hk")
    record = lin.append_delta(tuned, name="sst-2")

    lin.merge(tmp_path / "merged")
    expected = load_file(tuned / "model.safetensors")
    merged, checkout = load_file(tmp_path / "merged" / "model.safetensors"), lin.checkout()
    assert merged.keys() == expected.keys() == checkout.keys()
    for name, values in expected.items():
        assert np.array_equal(merged[name].view("u4"), values.view("u4")), name
        assert np.array_equal(checkout[name].numpy().view("u4"), values.view("u4")), name
    configs = (json.loads((f / "config.json").read_text()) for f in (tuned, tmp_path / "merged"))
    assert next(configs) == next(configs)
    assert lin.verify()

    rival = plain_xor_size(load_file(base / "model.safetensors"), expected)
    print(f"record {record.nbytes:,} bytes, zstd of the XOR {rival:,}")
    assert record.nbytes < rival


def test_smollm_instruct_takes_under_47_percent(tmp_path):
    base, tuned = (download(f"HuggingFaceTB/SmolLM2-135M{end}") for end in ("", "-Instruct"))
    wb.convert(base / "model.safetensors", tmp_path / "model.hk")
    lin = wb.Lineage(tmp_path / "model.hk")
    record = lin.append_delta(tuned / "model.safetensors")
    assert record.nbytes < 0.47 * (tuned / "model.safetensors").stat().st_size
    checkout = lin.checkout()
    for name, tensor in wb.open(tuned).items():
        assert np.array_equal(checkout[name].numpy().view("u2"), tensor.numpy().view("u2")), name
