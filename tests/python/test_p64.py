"""What P64 files hold, as an independent parser sees it, and what comes back from them."""

import struct
import warnings

import numpy as np
import pytest

import p64_builder as p64
import weightbox as wb
from p64_builder import (
    P64,
    Blob,
    build,
    floats,
    fnv,
    hashed,
    q42t,
    write_gguf,
    write_llama,
)

pytestmark = pytest.mark.filterwarnings("ignore::weightbox.LossWarning")


@pytest.fixture
def source(tmp_path):
    return write_llama(tmp_path / "source.gguf")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.p64"


def convert(source, path, **options):
    """The file that was written, and the losses that were announced."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wb.convert(source, path, **options)
    file = P64.read(path)
    assert file.data[file.header.checksums :].startswith(file.checksums())
    if options.get("revision") != 2:
        assert not wb.verify(path, strict=True).problems
    return file, "\n".join(str(warning.message) for warning in caught)


def metadata_of(path):
    items = wb.open(path).metadata.items()
    return {k: v if isinstance(v, str | int | float) else list(v) for k, v in items}


# The GGUF profile


def test_gguf_tensors_are_preserved_in_layer_major_order(source, path):
    file, losses = convert(source, path)
    arrays = p64.llama_arrays()
    starts = dict(zip(arrays, np.cumsum([0, *(a.nbytes for a in arrays.values())]), strict=False))
    assert not losses
    assert (file.header.version, file.header.flags, file.header.page) == (
        4,
        0x71,
        16384,
    )
    assert file.names == [*p64.LAYER_MAJOR, *p64.ROLELESS]
    roles = [*[7, 2, 0, 1, 3, 8, 4, 5, 6] * 2, 9, 10, 11, *[p64.NO_ROLE] * 3]
    assert [entry.role for entry in file.entries] == roles
    assert [entry.manifold for entry in file.entries] == [0] * 9 + [1] * 9 + [2] * 6
    model = wb.open(path)
    for name, entry in zip(file.names, file.entries, strict=True):
        assert entry.dims[: entry.rank] == arrays[name].shape[::-1]
        assert (entry.hash, entry.source_offset) == (fnv(name), starts[name])
        assert file.blob(entry) == arrays[name].tobytes()
        np.testing.assert_array_equal(model[name].numpy(), arrays[name], strict=True)
    assert wb.verify(path, source=source).ok


def test_layers_are_packed_and_scheduled(source, path):
    file, _ = convert(source, path, page_size=4096)
    end = file.header.checksums + 4 * 25
    for i, entry in enumerate(file.entries):
        assert entry.offset == p64.up(end, 4096 if i in (0, 9, 18) else 256)
        end = entry.offset + entry.size
    assert len(file.data) == p64.up(end, 64)
    spans = [(file.entries[i].offset, file.entries[i + 8].offset + 640) for i in (0, 9)]
    assert file.schedule == [(layer, *span, 9, 0x1FF) for layer, span in enumerate(spans)]


@pytest.mark.parametrize("layers", [1, 7, 32])
def test_manifold_is_the_sequential_projection(tmp_path, path, layers):
    source = write_gguf(tmp_path / "m.gguf", {"x.block_count": layers}, [])
    file, _ = convert(source, path)
    depth = np.arange(layers + 1) / layers
    spin, phase = np.sin(depth * np.pi), np.cos(depth * 2 * np.pi)
    columns = np.broadcast_arrays(depth, 1 - depth, 1, spin, 0.1, 0.5, phase, 1, 0.8, 0)
    np.testing.assert_allclose(file.manifold, np.stack(columns, axis=1), atol=1e-6)


def test_hyperparameters_and_tokenizer_are_written_and_read(source, path):
    file, _ = convert(source, path)
    assert file.hparams == (2, 32, 4, 2, 5, 5000.0, 1.0, *[0] * 7)
    tokens, merges = p64.LLAMA_KEYS["tokenizer.ggml.tokens"], [("a", "b"), ("é", " x")]
    section = q42t(tokens, merges, bos=3, eos=4, add_bos=False, pre="smol")
    assert file.tokenizer_section == section + bytes(-len(section) % 64)
    expected = {key.replace("llama.", "p64."): value for key, value in p64.LLAMA_KEYS.items()}
    assert metadata_of(path) == expected | {"p64.vocab_size": 5}


def test_header_shows_the_files_own_fields(source, path):
    file, _ = convert(source, path)
    header = wb.open(path).header
    assert (header["version"], header["revision"], header["profile"]) == (4, 1, "gguf")
    assert header["flag_names"] == [
        "little_endian",
        "layer_major",
        "layer_pack",
        "layer_schedule",
    ]
    assert header["checksum_offset"] == file.header.checksums
    assert tuple(header["hparams"].values()) == file.hparams
    assert [tuple(row.values()) for row in header["schedule"]] == file.schedule
    np.testing.assert_array_equal([list(point) for point in header["manifold"]], file.manifold)
    assert header["manifold_axes"][3] == "topological_spin"
    assert (header["tokenizer"]["token_count"], header["tokenizer"]["pre"]) == (
        5,
        "smol",
    )
    name = "blk.1.ffn_up.weight"
    entry = file.entry(name)
    assert header["tensors"][name] == {
        "stored_name": name,
        "role": "ffn_up",
        "role_id": 5,
        "dtype": 0,
        "manifold_idx": 1,
        "blob_offset": entry.offset,
        "source_offset": entry.source_offset,
        "source_name_hash": f"{fnv(name):016x}",
        "crc32c": p64.crc32c(file.blob(entry)),
    }


def test_one_note_lists_the_keys_that_are_lost(tmp_path, path):
    lost = {
        "general.architecture": "llama",
        "llama.context_length": 64,
        "llama.attention.head_count_kv": [2, 1],
        "llama.attention.key_length": 8,
        "tokenizer.ggml.scores": [0.5] * 5,
    }
    _, losses = convert(write_llama(tmp_path / "m.gguf", lost), path)
    assert set(losses.split("metadata keys: ")[1].split(", ")) == set(lost)


def test_a_merge_without_a_space_is_a_loss(tmp_path, path):
    source = write_llama(tmp_path / "m.gguf", {"tokenizer.ggml.merges": ["ab", "a b"]})
    assert "1 of tokenizer.ggml.merges" in convert(source, path)[1]
    assert metadata_of(path)["tokenizer.ggml.merges"] == ["a b"]


@pytest.mark.parametrize("suffix", ["gguf", "hk"])
def test_p64_comes_back_from_another_container(source, path, tmp_path, suffix):
    before, _ = convert(source, path)
    wb.convert(path, tmp_path / f"between.{suffix}")
    after, losses = convert(tmp_path / f"between.{suffix}", tmp_path / "back.p64")
    assert not losses
    for entry in (*before.entries, *after.entries):
        entry.source_offset = 0
    assert after.checksums() == before.checksums()


def test_the_writer_obeys_changed_metadata(source, path):
    convert(source, path)
    changes = {
        "p64.rope.freq_base": 7.5,
        "tokenizer.ggml.eos_token_id": 0,
        "p64.block_count": 1,
    }
    wb.set_metadata(path, changes)
    file = P64.read(path)
    assert changes.items() <= metadata_of(path).items()
    assert file.entry("blk.1.attn_q.weight").role == p64.NO_ROLE
    assert not wb.verify(path, source=source, strict=True).problems


@pytest.mark.parametrize("key", ["general.name", "format"])
def test_an_edit_that_p64_cannot_hold_is_refused(source, path, key):
    before, _ = convert(source, path)
    with pytest.raises(wb.UnsupportedError, match=key):
        wb.set_metadata(path, {key: "x"})
    assert path.read_bytes() == before.data


def test_hyperparameter_keys_select_the_gguf_profile(path):
    wb.save(path, {"blk.0.attn_q.weight": np.ones((2, 3), "f4")}, {"llama.block_count": 1})
    file = P64.read(path)
    assert (file.header.flags, file.entries[0].role, file.entries[0].dims) == (
        0x71,
        2,
        (3, 2, 0, 0),
    )
    assert not wb.verify(path, strict=True).problems


# Revision 2

MOE_KEYS = {
    "general.architecture": "llama",
    "llama.attention.key_length": 8,
    "llama.attention.sliding_window": 16,
    "llama.final_logit_softcapping": 30.0,
    "llama.ssm.state_size": 6,
    "llama.expert_count": 4,
    "llama.expert_used_count": 2,
}
EXPERTS = Blob("blk.0.ffn_up_exps.weight", floats(*range(24)), (2, 3, 4))


@pytest.fixture
def moe(tmp_path):
    return write_llama(tmp_path / "moe.gguf", MOE_KEYS, [EXPERTS])


def test_revision_2_writes_the_extension_record(moe, path):
    file, losses = convert(moe, path, revision=2)
    assert not losses
    assert file.hparams[7:] == (8, 0, 16, 0, 30.0, 1, 0b10010)
    words = struct.pack(
        "<4I2f4If8I",
        2,
        32,
        4,
        2,
        5000,
        0,
        8,
        0,
        16,
        0,
        30,
        0,
        6,
        0,
        0,
        0,
        0,
        1,
        0b10010,
    )
    magic, offset, size, revision = struct.unpack("<8s3I", file.header.reserved)
    assert (magic, size, revision) == (b"ETLMDTA\0", 784, 2)
    assert file.tokenizer_section[offset:][:size] == p64.extension_record(words, experts=(4, 2))
    assert (file.names[9], file.entries[9].role) == (EXPERTS.name, 0x22)
    assert wb.open(path).header["extension"]["expert_count"] == 4
    renamed = {key.replace("key_length", "head_dim"): value for key, value in MOE_KEYS.items()}
    assert renamed.items() <= metadata_of(path).items()
    assert wb.verify(path, source=moe).ok


def test_revision_1_announces_that_it_has_no_extension_record(moe, path, tmp_path):
    convert(moe, tmp_path / "second.p64", revision=2)
    for source in (moe, tmp_path / "second.p64"):
        _, losses = convert(source, path)
        assert "to write one, pass revision=2" in losses
        assert "llama.expert_count" in losses


def test_editing_metadata_keeps_revision_2(moe, path):
    convert(moe, path, revision=2)
    before = metadata_of(path)
    wb.set_metadata(path, {"llama.expert_used_count": 3})
    assert metadata_of(path) == before | {"llama.expert_used_count": 3}


def test_rewriting_keeps_what_no_name_or_key_implies(path, tmp_path):
    blobs = [
        Blob("odd", floats(1, 2), (2,), role=0x4444, layer=0, fields={"hash": 7}),
        hashed("unheard.of"),
    ]
    hparams = struct.pack("<4I2f4If2I", 8, 2, 0, 9, 0, 0, 4, 0, 0, 0, 0, 6, 0x80)
    tokenizer = q42t(["a", "b c"], [("a b", "c")], stops=[1, 2, 0])
    extension = p64.extension_record(bytes(range(76)), ple=bytes(range(212)) * 3)
    before = build(blobs, layers=1, hparams=hparams, tokenizer=tokenizer, extension=extension)
    before.put(before.header.manifold, floats(*range(10)))
    after, losses = convert(before.save(tmp_path / "before.p64"), path, revision=2)
    assert not losses
    assert (after.names, after.hparams) == (before.names, before.hparams)
    assert after.tokenizer_section == before.tokenizer_section
    np.testing.assert_array_equal(after.manifold, before.manifold)
    assert [(e.role, e.manifold, e.hash) for e in after.entries] == [
        (e.role, e.manifold, e.hash) for e in before.entries
    ]
    metadata = metadata_of(path)
    assert "general.architecture" not in metadata
    assert metadata["p64.architecture_id"] == 6
    assert metadata["p64.merge_pairs"] == ["a b", "c"]
    assert metadata["p64.stop_token_ids"] == [1, 2, 0]


def test_stop_tokens_are_chosen_as_upstream_chooses(tmp_path, path):
    tokens = [
        "x_im_end",
        "</s>",
        "<EOT_ID>",
        "<|im_end|>",
        "eos",
        "<a_end_of_turn>",
        "</s>",
        "y",
    ]
    source = write_llama(tmp_path / "m.gguf", {"tokenizer.ggml.tokens": tokens})
    convert(source, path, revision=2)
    stops = wb.open(path).header["tokenizer"]["stop_token_ids"]
    assert stops == [4, 3, 6, 5, 2, 0]


def test_upstreams_placeholder_tokenizer_is_not_taken_for_a_real_one(tmp_path, path):
    source = write_gguf(tmp_path / "m.gguf", {}, [Blob("output.weight", floats(1), (1,))])
    file, _ = convert(source, path, revision=2)
    tokens = [chr(byte) if 32 <= byte < 127 else f"<0x{byte:02X}>" for byte in range(256)]
    assert len(q42t(tokens, stops=[2])) == 2153
    assert file.tokenizer_section.startswith(q42t(tokens, stops=[2]))
    assert wb.open(path).header["tokenizer"]["placeholder"]
    assert not [key for key in metadata_of(path) if key.startswith("tokenizer")]


# Names


def test_hashed_names_are_recovered(path):
    names = [
        *(
            "rope_freqs.weight",
            "output_norm.bias",
            "blk.0.ssm_a",
            "blk.39.attn_qkv.bias",
        ),
        *(
            "blk.40.nextn.eh_proj.weight",
            "blk.2.ffn_up.0.weight",
            "blk.2.ffn_up.1.weight",
        ),
        *(
            "v.blk.0.ln1.weight",
            "v.blk.3.attn_out.bias",
            "mm.2.bias",
            "dec.blk.0.attn_o.weight",
        ),
    ]
    blobs = [hashed(name) for name in [*names, "unheard.of"]]
    model = wb.open(build(blobs, layers=40).save(path))
    assert list(model) == [*names, blobs[-1].name]
    assert [e["stored_name"] for e in model.header["tensors"].values()] == [b.name for b in blobs]


def test_a_recovered_name_never_displaces_a_stored_one(path):
    blobs = [hashed("rope_freqs.weight"), Blob("rope_freqs.weight", floats(3), (1,))]
    assert list(wb.open(build(blobs).save(path))) == [blob.name for blob in blobs]


def test_a_hashed_name_keeps_its_hash_through_gguf(path, tmp_path):
    build([hashed("unheard.of")], layers=1).save(path)
    wb.convert(path, tmp_path / "m.gguf")
    file, _ = convert(tmp_path / "m.gguf", path)
    assert file.entries[0].hash == fnv("unheard.of")
    assert wb.verify(path, source=tmp_path / "m.gguf").ok


def test_a_norm_stored_under_its_roles_name_gets_its_own_back(tmp_path, path):
    name = "blk.0.post_attention_norm.weight"
    source = write_gguf(tmp_path / "m.gguf", {"x.block_count": 1}, [Blob(name, floats(1), (1,))])
    file, losses = convert(source, path, revision=2)
    assert (file.names, file.entries[0].role) == (["blk.0.ffn_norm.weight"], 8)
    assert list(wb.open(path)) == [name]
    assert not losses


def test_text_is_kept_byte_for_byte(tmp_path):
    tokens = ["日本".encode(), b"\xff\xfe", b"a\0b", b""]
    blobs = [Blob("poids.é.重み", floats(1), (1,))]
    source = write_gguf(tmp_path / "m.gguf", {"tokenizer.ggml.tokens": tokens}, blobs)
    path = tmp_path / "modèle-模型.p64"
    wb.convert(source, path)
    wb.convert(path, path)
    assert P64.read(path).names == list(wb.open(path).header["tensors"]) == [blobs[0].name]
    assert P64.read(path).tokenizer_section.startswith(q42t(tokens))
    assert list(wb.open(path)) == [blobs[0].name]


# The raw profile

HF_ROLES = {
    # name: role in revision 2, layer
    "lm_head.weight": (10, None),
    "model.embed_tokens.weight": (9, None),
    "model.norm.weight": (11, None),
    "model.layers.0.self_attn.k_proj.weight": (0, 0),
    "model.layers.1.self_attn.o_proj.weight": (3, 1),
    "model.layers.2.mlp.down_proj.weight": (6, 2),
    "model.layers.2.input_layernorm.weight": (7, 2),
    "model.layers.2.post_attention_layernorm.weight": (8, 2),
    "model.layers.1.mlp.gate.weight": (0x20, 1),
    "model.layers.1.mlp.experts.7.up_proj.weight": (0x22, 1),
    "model.layers.1.mlp.shared_expert.gate_proj.weight": (0x24, 1),
    "model.layers.9.self_attn.q_proj.bias": (p64.NO_ROLE, None),
    "model.layers.9.self_attn.qkv_proj.weight": (p64.NO_ROLE, None),
    "h.5.attn.q_proj.weight": (p64.NO_ROLE, None),
}


@pytest.mark.parametrize("revision", [1, 2])
def test_safetensors_take_the_raw_profile(tmp_path, path, revision):
    blobs = [Blob(name, floats(*range(i, i + 6)), (2, 3)) for i, name in enumerate(HF_ROLES)]
    source = p64.write_safetensors(tmp_path / "m.safetensors", blobs, {"format": "pt"})
    file, losses = convert(source, path, revision=revision, page_size=256)
    assert not losses
    assert (file.header.flags, file.header.schedule, file.tokenizer_section) == (
        3,
        0,
        b"",
    )
    assert file.hparams == (3, *[0] * 13)
    assert file.names == list(HF_ROLES)
    for i, (name, (role, layer)) in enumerate(HF_ROLES.items()):
        entry = file.entries[i]
        expected = (p64.NO_ROLE, None) if revision == 1 and role > 11 else (role, layer)
        assert (entry.role, None if entry.manifold == 3 else entry.manifold) == expected
        assert (entry.dims, entry.source_offset) == ((2, 3, 0, 0), 24 * i)
        assert entry.hash == fnv(name) & p64.RAW_MASK
    assert not wb.open(path).metadata
    assert wb.verify(path, source=source).ok


@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("metadata", [None, {"x.block_count": 1}], ids=["raw", "gguf"])
def test_scalars_and_empty_tensors_keep_their_shapes(path, metadata, revision):
    shapes = [(), (1,), (0,), (3, 0), (0, 3), (1, 2, 3, 4), (2, 0, 1, 5)]
    names = [f"blk.{i}.attn_q.bias" for i in range(len(shapes))]
    arrays = {name: np.full(shape, 2.5, "f2") for name, shape in zip(names, shapes, strict=True)}
    wb.save(path, arrays, metadata, revision=revision)
    model = wb.open(path)
    for name, array in arrays.items():
        np.testing.assert_array_equal(model[name].numpy(), array, strict=True)
    assert not wb.verify(path, strict=revision == 1).problems


def test_a_model_without_tensors(path):
    wb.save(path, {})
    assert len(wb.open(path)) == 0
    assert not wb.verify(path, strict=True).problems


def test_axes_that_upstream_dropped_become_one(path):
    build([Blob("w", floats(*range(12)), (1, 2, 1, 2))], flags=3).save(path)
    np.testing.assert_array_equal(wb.open(path)["w"], np.arange(12).reshape(1, 2, 1, 2, 3))


# Encodings


def test_an_unknown_dtype_is_listed_and_copied_but_not_decoded(path, tmp_path):
    build([Blob("w", b"opaque", (7, 3), dtype=999)], flags=3).save(path)
    tensor = wb.open(path)["w"]
    assert (tensor.encoding, tensor.shape, bytes(tensor.raw)) == (
        "unknown",
        (7, 3),
        b"opaque",
    )
    with pytest.raises(wb.UnsupportedError):
        tensor.dequantize()
    copy, _ = convert(path, tmp_path / "copy.p64")
    assert (copy.entries[0].dtype, copy.blob(copy.entries[0])) == (999, b"opaque")


def test_an_unknown_dtype_does_not_become_a_type_of_ggmls(path, tmp_path):
    build([Blob("w", bytes(40), (64, 2), dtype=42)], flags=3).save(path)
    assert wb.open(path)["w"].encoding == "unknown"
    with pytest.raises(wb.UnsupportedError, match="means q2_0 in a GGUF"):
        wb.convert(path, tmp_path / "m.gguf")


@pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
def test_a_forks_layout_goes_to_a_gguf_where_its_size_shows(path, tmp_path):
    build([Blob(name, bytes(34 * 64), (128, 64), dtype=42) for name in "ab"], flags=3).save(path)
    wb.convert(path, tmp_path / "m.gguf")
    assert {tensor.encoding for tensor in wb.open(tmp_path / "m.gguf").values()} == {"unknown"}


def test_a_forks_layout_that_padding_would_hide_is_refused(path, tmp_path):
    build([Blob(name, bytes(40), (2, 64), dtype=42) for name in "ab"], flags=3).save(path)
    with pytest.raises(wb.UnsupportedError, match="means q2_0 in a GGUF"):
        wb.convert(path, tmp_path / "m.gguf")


@pytest.mark.parametrize(("size", "encoding"), [(128, "fp8_e4m3"), (72, "nvfp4")])
def test_the_size_tells_what_code_40_is(path, size, encoding):
    build([Blob("w", bytes(size), (64, 2), dtype=40)]).save(path)
    assert wb.open(path)["w"].encoding == encoding


def random_q4_k(count):
    rng = np.random.default_rng(2)
    blocks = rng.integers(0, 256, (count, 144), np.uint8)
    blocks[:, :4] = rng.uniform(-1, 1, (count, 2)).astype("<f2").view(np.uint8)
    return blocks


def soa_of(blocks):
    d, dmin = blocks[:, :4].copy().view("<f2").astype("f4").T[:, :, None]
    a, b, c = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([a & 63, c & 15 | a >> 6 << 4])
    minima = np.hstack([b & 63, c >> 4 | b >> 6 << 4])
    halves = np.hstack([d * scales, dmin * minima]).astype("<f2")
    return np.hstack([blocks[:, 16:], halves.view(np.uint8)])


def values_of_soa(blocks):
    pairs = blocks[:, :128].reshape(-1, 4, 1, 32)
    codes = np.concatenate([pairs & 15, pairs >> 4], axis=2).reshape(-1, 8, 32)
    halves = blocks[:, 128:].copy().view("<f2").astype("f4")[:, :, None]
    return halves[:, :8] * codes - halves[:, 8:]


@pytest.mark.parametrize(("revision", "roleless"), [(1, p64.SOA), (2, p64.Q4_K)])
def test_soa_layout_repacks_q4_k_matrices(tmp_path, path, revision, roleless):
    blocks = random_q4_k(6)
    blobs = [
        Blob("blk.0.attn_v.weight", blocks.tobytes(), (512, 3), p64.Q4_K),
        Blob("output.weight", bytes(420), (256, 2), p64.Q6_K),
        Blob("blk.0.attn_qkv.weight", blocks.tobytes(), (512, 3), p64.Q4_K),
    ]
    source = write_gguf(tmp_path / "m.gguf", {"x.block_count": 1}, blobs)
    file, _ = convert(source, path, layout="q4_k_soa", revision=revision)
    assert file.header.flags == 0x79
    assert [entry.dtype for entry in file.entries] == [p64.SOA, p64.Q6_K, roleless]
    assert file.blob(file.entries[0]) == soa_of(blocks).tobytes()
    values = wb.open(path)[blobs[0].name].dequantize()
    np.testing.assert_array_equal(
        values, values_of_soa(soa_of(blocks)).reshape(3, 512), strict=True
    )
    assert not wb.verify(path, source=source).ok


def test_rows_padded_to_whole_blocks_are_read_and_copied(path, tmp_path):
    blocks = soa_of(random_q4_k(6))
    build([Blob("w", blocks.tobytes(), (300, 3), p64.SOA)], flags=9).save(path)
    convert(path, tmp_path / "copy.p64")
    expected = values_of_soa(blocks).reshape(3, 512)[:, :300]
    for each in (path, tmp_path / "copy.p64"):
        np.testing.assert_array_equal(wb.open(each)["w"].dequantize(), expected)


def test_q4_0_blocks_run_across_short_rows(path):
    codes = np.arange(32, dtype=np.uint8).reshape(2, 16) * 7
    data = b"".join(np.float16(0.5).tobytes() + block.tobytes() for block in codes)
    build([Blob("w", data, (31, 2), p64.Q4_0)]).save(path)
    expected = (np.hstack([codes & 15, codes >> 4]).ravel()[:62] - 8.0) / 2
    np.testing.assert_array_equal(wb.open(path)["w"].dequantize(), expected.reshape(2, 31))


def ternary_of(array):
    """The blob, and the values that it stands for."""
    scale = np.float32(np.abs(array).mean(dtype="f8"))
    trits = np.sign(array) * (np.abs(array / scale) >= 0.5)
    digits = np.append(trits.ravel() + 1, np.zeros(-array.size % 5))
    packed = (digits.reshape(-1, 5) @ 3 ** np.arange(5)).astype(np.uint8)
    return scale.tobytes() + packed.tobytes(), trits * scale


def q4_0_of(array):
    groups = array.reshape(-1, 32)
    d = np.take_along_axis(groups, np.abs(groups).argmax(axis=1)[:, None], axis=1) / -8
    codes = np.minimum(groups * (1 / d) + np.float32(8.5), 15).astype(np.uint8)
    blob = np.hstack([d.astype("<f2").view(np.uint8), codes[:, :16] | codes[:, 16:] << 4])
    values = (codes.astype("f4") - 8) * d.astype("f2").astype("f4")
    return blob.tobytes(), values.reshape(array.shape)


@pytest.mark.parametrize(
    ("ffn", "reference", "dtype", "flags"),
    [("ternary", ternary_of, p64.TERNARY, 0x75), ("Q4_0", q4_0_of, p64.Q4_0, 0x71)],
)
def test_ffn_policy_converts_only_the_projections(source, path, ffn, reference, dtype, flags):
    file, _ = convert(source, path, ffn=ffn)
    assert file.header.flags == flags
    model = wb.open(path)
    for name, array in p64.llama_arrays().items():
        entry = file.entry(name)
        chosen = name.endswith(("ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"))
        blob, values = reference(array) if chosen else (array.tobytes(), array)
        assert (entry.dtype, file.blob(entry)) == (dtype if chosen else p64.F32, blob)
        np.testing.assert_array_equal(model[name].dequantize(), values)


@pytest.mark.parametrize("columns", [1, 7, 333, 40001])
def test_ternary_of_any_length_in_the_raw_profile(path, columns):
    array = np.random.default_rng(columns).standard_normal((3, columns), np.float32)
    name = "model.layers.0.mlp.up_proj.weight"
    wb.save(path, {name: array}, ffn="ternary")
    file, tensor = P64.read(path), wb.open(path)[name]
    blob, values = ternary_of(array)
    assert (file.header.flags, file.blob(file.entries[0])) == (7, blob)
    np.testing.assert_array_equal(tensor.dequantize(), values)
    np.testing.assert_array_equal(tensor[2:], values[2:])


def test_an_option_that_finds_nothing_says_so(source, path):
    report = wb.convert(source, path, layout="q4_k_soa")
    assert "changed nothing" in str(report.fallbacks)


# Refusals


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"page_size": 128}, "power of two"),
        ({"page_size": 1000}, "power of two"),
        ({"page_size": 2**31}, "power of two"),
        ({"revision": 3}, "revision must be"),
        ({"ffn": "q8_0"}, "'ternary' or 'q4_0'"),
        ({"layout": "aos"}, "'q4_k_soa'"),
    ],
)
def test_bad_options_are_refused(source, path, options, message):
    with pytest.raises(ValueError, match=message):
        wb.convert(source, path, **options)
    assert not path.exists()


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        (
            {"w": np.ones((1,) * 5, "f4")},
            None,
            "'w': its rank is 5.* HK or safetensors",
        ),
        ({"w": np.ones(2, "u2")}, None, "'w'.*uint16"),
        ({"w": np.ones((0, 2**32 + 1), "f4")}, None, "'w'.* cannot describe"),
        ({"a\0b": np.ones(2, "f4")}, None, "NUL"),
        ({}, {"x.block_count": 65536}, "65535 layers"),
        ({}, {"tokenizer.ggml.tokens": [""] * 1_000_001}, "1000001 tokens"),
    ],
)
def test_what_p64_cannot_hold_is_refused(tmp_path, path, tensors, metadata, message):
    with pytest.raises(wb.UnsupportedError, match=message):
        wb.save(path, tensors, metadata)
    assert not list(tmp_path.iterdir())


def sparse_source(folder, *sizes):
    blobs = [Blob(f"w{i}", size, (size // 4,)) for i, size in enumerate(sizes)]
    return p64.write_safetensors(folder / "sparse.safetensors", blobs)


@pytest.mark.parametrize("sizes", [[2**32], [2**31, 2**31], [2**32 - 16384 - 60]])
def test_four_gibibytes_are_refused_before_writing(tmp_path, path, sizes):
    source = sparse_source(tmp_path, *sizes)
    with pytest.raises(wb.UnsupportedError, match=r"4 GiB.* smaller encoding.* HK or GGUF"):
        wb.convert(source, path)
    assert list(tmp_path.iterdir()) == [source]


def test_just_under_four_gibibytes_is_planned(tmp_path, path):
    report = wb.convert(sparse_source(tmp_path, 2**32 - 16384 - 64), path, dry_run=True)
    assert report.nbytes == 2**32 - 64


def test_a_tensor_over_two_gibibytes_is_read(path):
    count = 3 * 2**28
    file = build([Blob("w", b"", (count,), fields={"size": 4 * count})], flags=3)
    with file.save(path).open("r+b") as out:
        out.seek(file.entries[0].offset + 4 * count - 8)
        out.write(floats(1.5, -2.5))
    tensor = wb.open(path, verify=False)["w"]
    assert (tensor.nbytes, tensor[-3:].tolist()) == (4 * count, [0, 1.5, -2.5])


def losses_on_leaving(path):
    return [note for note in wb.convert(path, path.with_suffix(".hk")).losses if "only P64" in note]


@pytest.mark.parametrize("revision", [1, 2])
def test_what_follows_from_the_names_is_no_loss(source, path, revision):
    convert(source, path, revision=revision)
    assert not losses_on_leaving(path)


def test_a_role_or_manifold_value_that_was_set_is_a_loss_outside_p64(source, path):
    convert(source, path)
    file = P64.read(path)
    file.entry("blk.0.attn_q.weight").role = file.entry("blk.0.attn_k.weight").role
    file.put(file.header.manifold + 8, floats(0.25))
    manifold, roles = losses_on_leaving(file.save(path))
    assert "manifold table" in manifold
    assert roles.endswith(": blk.0.attn_q.weight")
    assert not wb.convert(path, path.with_name("again.p64")).losses
