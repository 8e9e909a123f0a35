"""Files that are not models, or no longer whole."""

import os
import pickle
import re

import numpy as np
import pytest

import weightbox as wb
from models import every_format, small_model, weights


@pytest.mark.parametrize(
    ("data", "verdict"),
    [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
            "git-lfs pointer.*git lfs pull",
        ),
        (b"PK\3\4" + bytes(60), "zip.*cut short"),
        (pickle.dumps({"w": 1}, 2), "plain pickle.*pass its arrays to save"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML.*download"),
        (b"", "empty"),
        (b"tjgg" + bytes(60), "legacy GGML"),
        (b"Q42\0" + bytes(60), "Q42.*p64"),
        (b"Entry not found", "not an HK, P64, GGUF, safetensors or PyTorch file"),
        (b"GG", "too short"),
    ],
)
def test_an_error_says_what_the_file_is(tmp_path, data, verdict):
    (tmp_path / "model.gguf").write_bytes(data)
    with pytest.raises(wb.FormatError, match=rf"model\.gguf: .*{verdict}"):
        wb.open(tmp_path / "model.gguf")
    assert re.search(verdict, wb.verify(tmp_path / "model.gguf").problems[0])


def test_system_failures_are_os_errors(tmp_path):
    for call in (wb.open, wb.verify):
        with pytest.raises(FileNotFoundError, match=r"absent\.hk"):
            call(tmp_path / "absent.hk")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(wb.FormatError, match="pipe"):
        wb.open(tmp_path / "pipe")


@every_format
def test_the_magic_decides_and_not_the_name(tmp_path, format):
    path = tmp_path / "módel 名.bin"
    wb.save(path, small_model(), format=format)
    assert wb.open(path).format == format


@every_format
def test_a_cut_download_gives_both_sizes_and_the_first_cut_tensor(tmp_path, format):
    path = tmp_path / f"m.{format}"
    arrays = {name: weights(64, 64, seed=i) for i, name in enumerate(("first", "second", "third"))}
    wb.save(path, arrays)
    data = path.read_bytes()
    cut = data.index(arrays["second"].tobytes()) + 10
    path.write_bytes(data[:cut])
    with pytest.raises(wb.FormatError, match=rf"{cut} bytes of {len(data)}.*'second'"):
        wb.open(path)


def tiny_file(tmp_path, format):
    options = {"page_size": 256} if format == "p64" else {}
    wb.save(tmp_path / f"m.{format}", {"a": weights(2, 8), "b": weights(16)}, **options)
    return tmp_path / f"m.{format}"


@every_format
def test_every_prefix_is_refused(tmp_path, format):
    path = tiny_file(tmp_path, format)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(wb.FormatError):
            wb.open(path)


@every_format
def test_no_flipped_byte_crashes_or_slips_past_a_checksum(tmp_path, format):
    path = tiny_file(tmp_path, format)
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :])
        try:
            values = [tensor.dequantize().ravel() for tensor in wb.open(path, verify=True).values()]
        except wb.Error:
            continue
        if format == "p64" or (format == "hk" and wb.verify(path, strict=True)):
            assert np.array_equal(values, [weights(16)] * 2), at


@pytest.mark.parametrize("format", ["hk", "p64"])
@pytest.mark.parametrize("encoding", [None, "q8_0"])
def test_damage_never_gets_a_fresh_checksum(tmp_path, format, encoding):
    path = tmp_path / f"m.{format}"
    wb.save(path, small_model())
    data = bytearray(path.read_bytes())
    data[data.index(small_model()["embed.weight"].tobytes()) + 5] ^= 1
    path.write_bytes(data)
    assert [("'embed.weight'" in problem) for problem in wb.verify(path).problems] == [True]
    with pytest.raises(wb.ChecksumError, match=r"embed\.weight"):
        wb.convert(path, tmp_path / "out.hk", encoding)
    assert list(tmp_path.iterdir()) == [path]


def test_names_from_files_cannot_drive_a_terminal_through_an_error(tmp_path):
    with pytest.raises(wb.UnsupportedError, match=r"\\x1b\[2J") as caught:
        wb.save(tmp_path / "m.gguf", {"\x1b[2J\x9b": np.zeros((1,) * 5, "f4")})
    assert str(caught.value).isprintable()
