"""Threads, fork, Ctrl-C and the environment."""

import mmap
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weightbox as wb
from models import small_model, weights


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def large():
    return wb.quantize(weights(2048, 1024), "q4_0")


def test_decoding_does_not_depend_on_the_threads(large):
    expected = large.dequantize(threads=1)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda threads: large.dequantize(threads=threads), (2, 3, 7, None)):
            assert np.array_equal(result, expected)


def test_a_forked_child_can_decode(large):
    expected = large.dequantize(threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(large.dequantize(threads=2), expected))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_ctrl_c_stops_a_long_call_and_the_gil_is_free():
    # Untouched pages: finishing would take far longer than the second thread needs to run.
    zeros = mmap.mmap(-1, 1 << 36, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    endless = wb.Tensor.from_bytes(memoryview(zeros), "f16", (1 << 35,))
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless.stats()
    touched = (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults) * mmap.PAGESIZE
    assert touched < endless.nbytes / 2


def test_closing_a_model_under_a_reader_is_safe(tmp_path):
    wb.save(tmp_path / "m.hk", small_model())
    with ThreadPoolExecutor(2) as pool:
        for _ in range(50):
            model = wb.open(tmp_path / "m.hk")
            reading = pool.submit(model["embed.weight"].dequantize)
            model.close()
            assert np.array_equal(reading.result(), small_model()["embed.weight"])


def test_descriptors_are_returned(tmp_path):
    wb.save(tmp_path / "m.hk", small_model())
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        wb.open(tmp_path / "m.hk")["odd.weight"].numpy()
        wb.convert(tmp_path / "m.hk", tmp_path / "m.hk")
    assert len(os.listdir("/proc/self/fd")) <= before


def test_the_environment_caps_the_instruction_set():
    code = "import weightbox; print(weightbox.isa())"
    assert run_python(code, WEIGHTBOX_ISA="scalar").stdout == "scalar\n"
    assert "WEIGHTBOX_ISA must be" in run_python(code, WEIGHTBOX_ISA="sse9").stderr


def test_importing_loads_no_optional_package():
    optional = (
        "torch peft transformers matplotlib pandas huggingface_hub dask safetensors gguf rich tqdm"
    )
    # A finder sees the attempts too, so the test holds where the packages are not installed.
    code = f"""
import sys
class Spy:
    def find_spec(self, name, *rest):
        assert name not in {optional.split()}, name
sys.meta_path.insert(0, Spy())
import weightbox
"""
    result = run_python(code)
    assert result.returncode == 0, result.stderr
