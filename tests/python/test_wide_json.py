"""JSON that an editor saved as UTF-16 or UTF-32, against Python's own codecs."""

import pytest

import weightbox as wb

CODECS = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def config_of(folder, data):
    wb.save(folder / "model.safetensors", {})
    (folder / "config.json").write_bytes(data)
    return wb.open(folder).config


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("codec", CODECS)
def test_characters_of_every_length(tmp_path, codec, mark):
    text = "a\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0001f600\U0010ffff"
    assert config_of(tmp_path, f'{mark}{{"k": "{text}"}}'.encode(codec)) == {"k": text}


@pytest.mark.parametrize("tail", ["\ud800", "\ud800a", "\udc00\udc00", "\ud800\ue000"])
@pytest.mark.parametrize("codec", CODECS)
def test_half_of_a_pair_is_refused(tmp_path, codec, tail):
    with pytest.raises(wb.FormatError, match=f"invalid UTF-.. at byte {len('{}'.encode(codec))}"):
        config_of(tmp_path, f"{{}}{tail}".encode(codec, "surrogatepass"))


@pytest.mark.parametrize("tail", [b"\n", b"\n\0\0", b"\0\0\x11\0"])
def test_a_cut_or_too_large_unit_is_refused(tmp_path, tail):
    with pytest.raises(wb.FormatError, match="invalid UTF-32 at byte 8"):
        config_of(tmp_path, "{}".encode("utf-32-le") + tail)
