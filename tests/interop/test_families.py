"""Every family, against llama.cpp and transformers. The cases are in families_*.py."""

import importlib
import re
import warnings
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import transformers as hf

import weightbox as wb
from llama_tools import MIXED_TEXT, logits, needs_llama_cpp, relative_error, torch_logits

TEXT = MIXED_TEXT[:56]
CASES = {
    name: case
    for path in sorted(Path(__file__).parent.glob("families_*.py"))
    for name, case in importlib.import_module(path.stem).CASES.items()
}


@pytest.fixture(scope="module", params=CASES)
def made(request, tmp_path_factory):
    case, folder = CASES[request.param], tmp_path_factory.mktemp(request.param)
    model = case.save(folder / "hf")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.LossWarning)
        report = wb.convert(folder / "hf", folder / "m.gguf")
    tokens = hf.AutoTokenizer.from_pretrained(folder / "hf")(TEXT).input_ids
    return SimpleNamespace(case=case, folder=folder, model=model, report=report, tokens=tokens)


def assert_runs_alike(made, folder):
    back, found = hf.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    expected = torch_logits(made.model, made.tokens)
    assert relative_error(torch_logits(back, made.tokens), expected) < 2e-5


def test_every_family_has_a_case():
    embedders = {"bert"}  # which give no logits
    assert {case.family for case in CASES.values()} == wb.ARCHITECTURES.keys() - embedders


@needs_llama_cpp
def test_llama_cpp_gives_the_logits_of_transformers(made, record_property):
    assert len(made.report.losses) == len(made.case.losses), made.report.losses
    assert all(map(re.search, made.case.losses, made.report.losses)), made.report.losses
    tokens, found = logits(made.folder / "m.gguf", TEXT)
    assert len(tokens) > 40
    error = relative_error(found, torch_logits(made.model, tokens))
    record_property("error", float(error))
    assert error < made.case.tolerance


def test_the_gguf_gives_the_folder_back(made):
    assert wb.verify(made.folder / "m.gguf", source=made.folder / "hf")
    wb.convert(made.folder / "m.gguf", made.folder / "back")
    for row in wb.diff(made.folder / "back", made.folder / "hf").values():
        if any(fnmatch(row.name, glob) for glob in made.case.inexact):
            assert row.max_error < 1e-6, row
        elif row.status != "added" or not made.case.losses:
            assert row.status == "equal", row
    assert_runs_alike(made, made.folder / "back")


def test_the_gguf_runs_in_transformers(made):
    network = wb.open(made.folder / "m.gguf").to_transformers()
    expected = torch_logits(made.model, made.tokens)
    assert relative_error(torch_logits(network, made.tokens), expected) < 2e-5


def test_a_gguf_from_elsewhere_gives_a_folder_that_runs_alike(made):
    with wb.open(made.folder / "m.gguf") as gguf:
        ours = [key for key in gguf.metadata if key.startswith("hf.")]
        wb.convert(gguf, made.folder / "bare.gguf", names="keep")
    wb.set_metadata(made.folder / "bare.gguf", dict.fromkeys(ours))
    wb.convert(made.folder / "bare.gguf", made.folder / "bare")
    assert_runs_alike(made, made.folder / "bare")


@needs_llama_cpp
def test_llama_cpp_runs_it_from_bfloat16(made):
    """Published checkpoints are bf16, in which llama.cpp cannot compute with every tensor."""
    narrow = made.folder / "bf16"
    wb.convert(made.folder / "hf", narrow, {"*": "bf16"})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.LossWarning)
        wb.convert(narrow, made.folder / "bf16.gguf")
    assert np.isfinite(logits(made.folder / "bf16.gguf", TEXT)[1]).all()
    wb.convert(made.folder / "bf16.gguf", made.folder / "bf16-back")
    back, source = wb.open(made.folder / "bf16-back"), wb.open(narrow)
    assert {tensor.encoding for tensor in back.values()} == {"bf16"}
    rows = wb.diff(back, source)
    assert [name for name in back if rows[name].status != "equal"] == []
