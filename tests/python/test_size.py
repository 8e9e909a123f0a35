"""size=: the encodings that lose least within a file size."""

import re
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from calibrations import importance, inputs_of, save, with_moments
from language_models import llama
from weightbox.cli import main

UP, GATE = "blk.0.ffn_up.weight", "blk.0.ffn_gate.weight"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """ffn_down's rows are not whole superblocks."""
    folder = tmp_path_factory.mktemp("source")
    wb.convert(llama(folder / "hf", width=256, inner=96, layers=1), folder / "m.gguf")
    return wb.open(folder / "m.gguf")


@pytest.fixture(scope="module")
def seen(source):
    return inputs_of(source)


def smallest(source, **options):
    with pytest.raises(ValueError, match="does not fit in 1000 bytes") as caught:
        wb.convert(source, "out.gguf", size=1000, **options)
    assert not list(Path().glob("*out*"))
    return int(re.search(r"is (\d+)$", str(caught.value))[1])


def rows(source, **options):
    report = wb.convert(source, "out.gguf", dry_run=True, **options)
    return {row.name: row for row in report.tensors}


def test_the_file_is_never_over_and_more_room_means_less_error(source, seen):
    save("plain.gguf", importance(seen))
    errors = []
    for size in (100_000, 130_001, 170_000, 250_000):
        report = wb.convert(source, "out.gguf", size=size, imatrix="plain.gguf")
        assert 0.97 * size < Path("out.gguf").stat().st_size == report.nbytes <= size
        errors.append(sum(row.expected_error or 0 for row in report.tensors))
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize("options", [{}, {"alignment": 4096}, {"max_shard_size": 20_000}])
def test_the_smallest_size_that_is_named_can_be_met(source, seen, options):
    save("plain.gguf", importance(seen))
    for imatrix in (None, "plain.gguf"):
        size = smallest(source, imatrix=imatrix, **options)
        report = wb.convert(source, "m.gguf", size=size, imatrix=imatrix, **options)
        assert sum(Path(path).stat().st_size for path in report.paths) <= size
        encodings = {row.encoding for row in report.tensors}
        assert bool(encodings & {"iq1_s", "iq1_m"}) == bool(imatrix)
        with pytest.raises(ValueError, match="does not fit"):
            wb.convert(source, "m.gguf", size=size - 1, imatrix=imatrix, **options)


def test_with_room_to_spare_nothing_is_lost(source):
    wb.convert(source, "out.gguf", size="1GB")
    assert wb.open("out.gguf").fingerprint == source.fingerprint


@pytest.mark.parametrize("make", [importance, with_moments])
def test_bits_go_where_the_model_is_sensitive_and_the_estimate_holds(source, seen, make):
    for favoured, other in ((UP, GATE), (GATE, UP)):
        sensitivities = {name: 300 if name == favoured else 1 for name in seen}
        extras = {
            f"{n}.sensitivity": np.full((1, 1), s, np.float32) for n, s in sensitivities.items()
        }
        plan = rows(source, size=130_000, imatrix=save("c.gguf", make(seen) | extras))
        assert plan[favoured].nbytes > 1.3 * plan[other].nbytes

    wb.convert(source, "out.gguf", size=130_000, imatrix="c.gguf")
    for name, x in seen.items():
        wrong = x[0] @ (wb.open("out.gguf")[name].numpy() - source[name].dequantize()).T
        found = sensitivities[name] / 2 * np.square(wrong).sum(1).mean()
        # With feedback, the estimate allows for a text that differs from the calibration's.
        assert (0.2 if make is with_moments else 0.8) < found / plan[name].expected_error < 1.2, (
            name
        )


def test_rules_come_first_and_count_against_the_size(source):
    rules = {UP: "f16", "*ffn_down*": "q6_k"}
    plan = rows(source, size=190_000, encoding=rules)
    assert (plan[UP].encoding, plan["blk.0.ffn_down.weight"].encoding) == ("f16", "q8_0")
    assert plan[UP].expected_error is plan["output_norm.weight"].expected_error is None
    assert smallest(source, encoding=rules) > smallest(source) + 40_000


def test_a_quantized_source_is_never_made_larger(source):
    wb.convert(source, "small.gguf", mix="q4_k_m")
    plan = rows("small.gguf", size="1GB")
    assert all(row.encoding == row.source_encoding for row in plan.values())


def test_what_does_not_go_with_a_size(source):
    for options in ({"mix": "q4_k_m"}, {"encoding": "q8_0"}, {"encoding": lambda tensor: None}):
        with pytest.raises(ValueError, match="size"):
            wb.convert(source, "out.gguf", size="1GB", **options)
    with pytest.raises(ValueError, match="the output is hk, and only gguf takes size"):
        wb.convert(source, "out.hk", size="1GB")


def test_a_dry_run_on_the_command_line_shows_the_errors(source, capsys):
    folder = str(Path(source.path).with_name("hf"))
    assert main(["convert", folder, "out.gguf", "--size", "150KB", "--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert "expected error" in shown
    assert re.search(
        rf"{UP} +bf16 -> \w+ .* {rows(source, size=150_000)[UP].expected_error:.2e}", shown
    )


def test_a_size_may_be_a_whole_float(source):
    as_float, as_text = (wb.convert(source, "m.gguf", size=s, dry_run=True) for s in (1e6, "1MB"))
    assert as_float == as_text
    with pytest.raises(TypeError, match="size must be a whole number"):
        wb.convert(source, "m.gguf", size=4.5)
