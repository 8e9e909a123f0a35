"""Conversions, encoding rules, and the promises that every write makes."""

import errno
import mmap
import os
import re
import resource
import signal
import stat

import numpy as np
import pytest

import weightbox as wb
from models import FORMATS, assert_holds, every_format, small_model, weights


@pytest.fixture
def source(tmp_path):
    wb.save(tmp_path / "source.hk", small_model())
    return tmp_path / "source.hk"


def encodings(path):
    return [tensor.encoding for tensor in wb.open(path).values()]


@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("second", FORMATS)
def test_any_format_converts_to_any_other(tmp_path, first, second):
    a, b = tmp_path / f"a.{first}", tmp_path / f"b.{second}"
    wb.save(a, small_model())
    planned = wb.convert(a, b, dry_run=True)
    assert not b.exists()
    report = wb.convert(a, b)
    assert planned.nbytes == report.nbytes == b.stat().st_size
    assert report.paths == [str(b)]
    assert_holds(wb.open(b), small_model())
    assert wb.verify(b, source=a, strict=True)


def test_verify_against_a_source_names_each_difference(tmp_path, source):
    arrays = small_model()
    arrays["embed.weight"][3, 3] = 0
    arrays["odd.weight"] = arrays["odd.weight"].reshape(5, 3, 7)
    arrays["extra"] = arrays.pop("layer.0.bias")
    wb.save(tmp_path / "other.gguf", arrays)
    problems = wb.verify(tmp_path / "other.gguf", source=source).problems
    assert [re.findall(r"tensor '(.*?)'", problem)[0] for problem in problems] == [
        "embed.weight",
        "odd.weight",
        "extra",
        "layer.0.bias",
    ]


def test_a_named_encoding_takes_the_matrices_that_it_fits(tmp_path, source):
    report = wb.convert(source, tmp_path / "m.gguf", "Q4_K")
    assert encodings(tmp_path / "m.gguf") == ["q4_k", "q4_k", "f32", "f32"]
    assert [(row.source_encoding, row.encoding, row.nbytes) for row in report.tensors[1:3]] == [
        ("f16", "q4_k", 12 * 144),
        ("f32", "f32", 24),
    ]
    (fallback,) = report.fallbacks
    assert "'odd.weight' stays f32" in fallback and "256" in fallback
    expected = wb.quantize(small_model()["embed.weight"], "q4_k")
    assert bytes(wb.open(tmp_path / "m.gguf")["embed.weight"].raw) == bytes(expected.raw)


def test_rules_and_functions_choose_for_each_tensor(tmp_path, source):
    rules = {"embed.*": None, "odd.*": "skip", "*.weight": "q8_0", "*.bias": "bf16", "typo*": "f16"}
    report = wb.convert(source, tmp_path / "a.hk", rules)
    assert encodings(tmp_path / "a.hk") == ["f32", "q8_0", "bf16"]
    assert report.fallbacks == ["the encoding rule 'typo*' matches no tensor"]
    wb.convert(source, tmp_path / "b.hk", lambda tensor: "q5_0" if tensor.ndim == 2 else None)
    assert encodings(tmp_path / "b.hk") == ["q5_0", "q5_0", "f32", "f32"]


def test_integers_are_never_quantized(tmp_path):
    ids = np.arange(64).reshape(2, 32)
    report = wb.save(tmp_path / "m.hk", {"ids": ids}, encoding={"*": "q8_0"})
    assert "only floats" in report.fallbacks[0]
    assert_holds(wb.open(tmp_path / "m.hk"), {"ids": ids})


def test_a_type_without_a_code_is_refused_with_the_way_out(tmp_path):
    blocks = {"w": wb.quantize(weights(2, 32), "q4_0"), "v": wb.quantize(weights(32), "q8_0")}
    with pytest.raises(wb.UnsupportedError, match=r"'w'.*no code for q4_0.*f16"):
        wb.save(tmp_path / "m.safetensors", blocks)
    report = wb.save(tmp_path / "m.safetensors", blocks, encoding="f32")
    assert "'v'" in report.fallbacks[0]
    assert_holds(
        wb.open(tmp_path / "m.safetensors"), {name: t.dequantize() for name, t in blocks.items()}
    )


def test_a_writer_keeps_its_place_when_the_working_directory_changes(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    wb.save(tmp_path / "other/m.hk", {"kept": weights(2)})
    monkeypatch.chdir(tmp_path)
    with wb.Writer("m.hk") as writer:
        writer.add("new", weights(2))
        monkeypatch.chdir("other")
    assert list(wb.open(tmp_path / "m.hk")) == ["new"]
    assert list(wb.open(tmp_path / "other/m.hk")) == ["kept"]


def test_an_index_as_the_destination_is_named_as_one(source):
    with pytest.raises(ValueError, match=r"name of an index.*max_shard_size"):
        wb.convert(source, f"{source}.index.json")


def test_a_merge_is_verified_against_its_checkout(source, tmp_path):
    lineage, merged = wb.Lineage(source), tmp_path / "merged.hk"
    name, tensor = next(iter(wb.open(source).items()))
    lineage.append_delta({name: tensor.numpy() + 1})
    lineage.merge(merged)
    assert wb.verify(merged, source=lineage.checkout())
    (problem,) = wb.verify(merged, source=lineage.checkout("base")).problems
    assert repr(name) in problem


@pytest.mark.parametrize("encoding", [None, "q8_0"])
def test_tied_tensors_are_stored_once_in_hk(tmp_path, encoding):
    tied = weights(64, 64).T
    wb.save(tmp_path / "m.hk", {"embed": tied, "head": tied}, encoding=encoding)
    model = wb.open(tmp_path / "m.hk")
    assert np.shares_memory(model["embed"].raw, model["head"].raw)


@pytest.mark.parametrize(
    ("name", "options", "error", "cause"),
    [
        ("m.onnx", {}, ValueError, "unknown extension"),
        ("m.hk", {"format": "onnx"}, ValueError, "unknown format"),
        ("m.hk", {"page_size": 4096}, ValueError, "only p64 takes page_size"),
        ("m.p64", {"max_shard_size": 10}, ValueError, "the output is p64"),
        ("m.hk", {"max_shard_size": "big"}, ValueError, "max_shard_size"),
        ("m.hk", {"aligment": 128}, TypeError, "unknown option 'aligment'"),
        ("m.hk", {"threads": 0}, ValueError, "threads"),
        ("m.hk", {"encoding": "q9"}, ValueError, "unknown encoding"),
        ("m.hk", {"encoding": "iq2_xs"}, wb.UnsupportedError, "without calibration"),
        ("m.gguf", {"encoding": "dq4"}, wb.UnsupportedError, "no code"),
        ("m.hk", {"metadata": {"weightbox.crc": 1}}, ValueError, "reserved"),
        ("m.hk", {"metadata": {"k": object()}}, TypeError, "metadata 'k'"),
        ("no/such/m.hk", {}, FileNotFoundError, "no/such"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, name, options, error, cause):
    with pytest.raises(error, match=cause):
        wb.save(tmp_path / name, small_model(), **options)
    assert not list(tmp_path.iterdir())


@every_format
def test_writing_onto_the_source_keeps_old_views_valid(tmp_path, format):
    path = tmp_path / f"m.{format}"
    wb.save(path, small_model())
    old = wb.open(path)["embed.weight"].numpy()
    wb.convert(path, path, "f16")
    assert np.array_equal(old, small_model()["embed.weight"])
    assert np.array_equal(wb.open(path)["embed.weight"], old.astype("f2"))


def test_the_mode_follows_the_umask_or_the_replaced_file(tmp_path):
    path = tmp_path / "m.hk"
    previous = os.umask(0o027)
    try:
        wb.save(path, {})
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    wb.save(path, {})
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_a_link_is_written_through_but_never_into_the_hub_cache(tmp_path, source):
    (tmp_path / "link.hk").symlink_to(source)
    wb.set_metadata(tmp_path / "link.hk", {"k": 1})
    assert (tmp_path / "link.hk").is_symlink() and wb.open(source).metadata["k"] == 1
    blob = tmp_path / "models--org--name" / "blobs" / "abc"
    blob.parent.mkdir(parents=True)
    source.rename(blob)
    source.symlink_to(blob)
    with pytest.raises(wb.UnsupportedError, match="Hugging Face cache"):
        wb.set_metadata(source, {"k": 2})


def fail_with_nan(path):
    with pytest.raises(ValueError, match="'bad'"):
        wb.save(
            path, {"good": weights(4, 32), "bad": np.full((4, 32), np.nan, "f4")}, encoding="q8_0"
        )


def fail_by_interrupt(path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wb.save(path, {"w": np.zeros(1 << 22, "f4")}, progress=interrupt)


def fail_for_lack_of_room(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            wb.save(path, {"w": np.zeros(1 << 20, "f4")})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize("fail", [fail_with_nan, fail_by_interrupt, fail_for_lack_of_room])
def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, source, fail):
    before = source.read_bytes()
    fail(source)
    fail(tmp_path / "new.gguf")
    if fail is not fail_with_nan:
        fail(tmp_path / "folder")
    assert list(tmp_path.iterdir()) == [source] and source.read_bytes() == before


@pytest.mark.parametrize("format", ["hk", "p64", "gguf"])
def test_the_bytes_do_not_depend_on_the_threads(tmp_path, format):
    arrays = {"big": weights(1500, 1024), **small_model()}
    for threads in (1, 5):
        wb.save(tmp_path / f"{threads}.{format}", arrays, encoding="q5_k", threads=threads)
    assert (tmp_path / f"1.{format}").read_bytes() == (tmp_path / f"5.{format}").read_bytes()


@every_format
def test_a_writer_gives_the_bytes_that_save_does(tmp_path, format):
    wb.save(tmp_path / f"saved.{format}", small_model(), encoding="f16")
    with wb.Writer(tmp_path / f"streamed.{format}", encoding="f16") as writer:
        for name, array in small_model().items():
            writer.add(name, array)
            array[...] = 0
        with pytest.raises(ValueError, match="two tensors"):
            writer.add(name, array)
        assert len(list(tmp_path.glob("streamed*"))) == 0
    assert (tmp_path / f"streamed.{format}").read_bytes() == (
        tmp_path / f"saved.{format}"
    ).read_bytes()
    with pytest.raises(ValueError, match="closed"):
        writer.add("late", array)


def test_a_writer_that_fails_writes_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), wb.Writer(tmp_path / "m.hk") as writer:
        writer.add("w", weights(4))
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())


def test_a_file_over_4_gib_opens_and_p64_refuses_it(tmp_path):
    count = 5 << 28
    header = (
        f'{{"big":{{"dtype":"F32","shape":[{count}],"data_offsets":[0,{4 * count}]}}}}'.encode()
    )
    path = tmp_path / "m.safetensors"
    with path.open("wb") as sparse:
        sparse.write(len(header).to_bytes(8, "little") + header)
        sparse.seek(4 * count - 4, os.SEEK_CUR)
        sparse.write(np.float32(7).tobytes())
    tensor = wb.open(path)["big"]
    assert (tensor.nbytes, tensor[-1], memoryview(tensor).nbytes) == (5 << 30, 7, 5 << 30)
    assert wb.convert(path, tmp_path / "m.gguf", dry_run=True).nbytes > 5 << 30
    with pytest.raises(wb.UnsupportedError, match="4 GiB"):
        wb.convert(path, tmp_path / "m.p64")
    assert list(tmp_path.iterdir()) == [path]


def test_progress_is_reported(tmp_path):
    calls = []
    zeros = mmap.mmap(-1, 8 << 20)
    wb.save(
        tmp_path / "m.hk",
        {"w": np.frombuffer(zeros, "f4")},
        progress=lambda *call: calls.append(call),
    )
    assert calls and all(0 < done <= total == 8 << 20 for done, total in calls)
