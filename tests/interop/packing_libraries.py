"""Each packed scheme's own library: a matrix as it packs it, and how it decodes that.

The Makefile installs most of the libraries in a folder of their own, since transformers and PEFT
behave otherwise when they find them. So tests run this as a program: packing_libraries.py FOLDER
"""

import importlib.util
import json
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

import weightbox as wb

LIBRARIES = Path(__file__).resolve().parents[2] / "build" / "packers"


@dataclass
class Sample:
    tensors: dict
    """Under the module "layer"."""
    config: dict
    decode: Callable[[], object]
    """Gives the values in float32, or in bfloat16 where the library offers nothing wider."""

    def save(self, folder):
        wb.save(folder, self.tensors, files={"config.json": json.dumps(self.config).encode()})


def _sample(members, method, decode, **settings):
    tensors = {f"layer.{end}": member for end, member in members.items()}
    return Sample(tensors, {"quantization_config": {"quant_method": method} | settings}, decode)


def _bare_package(name):
    """Lets a package's modules be imported without its __init__, which needs far more."""
    if name not in sys.modules:
        package = types.ModuleType(name)
        package.__path__ = importlib.util.find_spec(name).submodule_search_locations
        sys.modules[name] = package


def fp8(weight, block=128):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    rows, columns = weight.shape
    tiles = weight.reshape(rows // block, block, columns // block, block)
    scales = tiles.abs().amax((1, 3)) / 448
    codes = (tiles / scales[:, None, :, None]).reshape(rows, columns).to(torch.float8_e4m3fn)
    decode = partial(Fp8Dequantize(None)._dequantize_one, codes, scales, torch.float32)
    members = {"weight": codes, "weight_scale_inv": scales}
    return _sample(members, "fp8", decode, weight_block_size=[block, block])


def gpt_oss(weight):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    rows, columns = weight.shape
    blocks = torch.randint(256, (2, rows // 2, columns // 32, 16), dtype=torch.uint8)
    scales = torch.randint(115, 130, blocks.shape[:-1], dtype=torch.uint8)
    decode = partial(convert_moe_packed_tensors, blocks, scales, dtype=torch.float32)
    return _sample({"down_proj_blocks": blocks, "down_proj_scales": scales}, "mxfp4", decode)


def compressed_tensors(weight, layout, **weights):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    settings = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=settings)
    rows, columns = weight.shape
    down, across = settings.block_structure or (1, settings.group_size or columns)
    down = rows if weights["strategy"] == "tensor" else down
    tiles = weight.reshape(rows // down, down, columns // across, across)
    state = {"weight": weight}
    if weights["strategy"] == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    scales, zeros = calculate_qparams(
        tiles.amin((1, 3)), tiles.amax((1, 3)), settings, state.get("weight_global_scale")
    )
    if layout == "pack-quantized":  # as a model in bf16 has them
        scales = scales.bfloat16().float()
    state |= {"weight_scale": scales, "weight_zero_point": zeros}
    compressor = BaseCompressor.get_value_from_registry(layout)
    members = compressor.compress(state, scheme)
    groups = {"group_0": scheme.model_dump(mode="json")}
    decode = lambda: compressor.decompress(members, scheme)["weight"]  # noqa: E731
    return _sample(members, "compressed-tensors", decode, format=layout, config_groups=groups)


def modelopt(weight):
    _bare_package("modelopt.torch")
    from modelopt.torch.quantization.qtensor.nvfp4_tensor import NVFP4QTensor

    packed, scales, factor = NVFP4QTensor.quantize(weight, 16)
    members = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": factor}
    decode = partial(
        packed.dequantize, torch.float32, scale=scales, double_scale=factor, block_sizes={-1: 16}
    )
    return _sample(members, "modelopt", decode, quant_algo="NVFP4")


def _words(*shape):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int64).int()


def gptq(weight, bits=4, act_order=False, group=128):
    _bare_package("auto_round")
    _bare_package("auto_round.utils")
    sys.modules["auto_round.utils"].get_packing_device = None  # imported, and used only to pack
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    rows, columns = weight.shape
    layer = QuantLinear(bits, group, columns, rows, False)
    layer.qweight, layer.qzeros = _words(*layer.qweight.shape), _words(*layer.qzeros.shape)
    scales = (torch.rand(columns // group, rows) / 100).half()
    layer.scales = scales.float()
    members = {"qweight": layer.qweight, "qzeros": layer.qzeros, "scales": scales}
    if act_order:
        members["g_idx"] = layer.g_idx = (torch.randperm(columns) // group).int()

    def decode():
        """The layer decodes only on the way to a product, whose operand is caught here."""
        with _CatchMatmul() as caught:
            layer(torch.zeros(1, columns))
        return caught.operand.T

    return _sample(members, "gptq", decode, bits=bits, group_size=group, desc_act=act_order)


class _CatchMatmul(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.matmul:
            return function(*args, **kwargs or {})
        self.operand = args[1]
        return torch.zeros(len(args[0]), args[1].shape[1])


def awq(weight, group=128):
    _bare_package("awq")
    _bare_package("awq.utils")
    from awq.utils.packing_utils import dequantize_gemm

    rows, columns = weight.shape
    codes, zeros = _words(columns, rows // 8), _words(columns // group, rows // 8)
    scales = (torch.rand(columns // group, rows) / 100).half()
    members, wide = {"qweight": codes, "qzeros": zeros, "scales": scales}, scales.float()
    decode = lambda: dequantize_gemm(codes, zeros, wide, 4, group).T  # noqa: E731
    return _sample(members, "awq", decode, bits=4, group_size=group, version="gemm")


def bitsandbytes_4bit(weight, kind, nested):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    codes, state = quantize_4bit(weight, quant_type=kind, compress_statistics=nested)
    members = {f"weight.{end}": part for end, part in state.as_dict(packed=True).items()}
    decode = partial(dequantize_4bit, codes, state)
    return _sample({"weight": codes} | members, "bitsandbytes", decode, load_in_4bit=True)


def bitsandbytes_8bit(weight):
    from bitsandbytes.functional import int8_vectorwise_dequant, int8_vectorwise_quant

    codes, scales, _ = int8_vectorwise_quant(weight.half())
    decode = partial(int8_vectorwise_dequant, codes, scales)
    return _sample({"weight": codes, "SCB": scales}, "bitsandbytes", decode, load_in_8bit=True)


def mlx(weight, bits=4, mode="affine", group=64):
    import mlx.core as mx

    settings = {"group_size": group, "bits": bits, "mode": mode}
    codes, *numbers = mx.quantize(mx.array(weight.half().numpy()), **settings)
    parts = zip(("weight", "scales", "biases"), (codes, *numbers), strict=False)
    tensors = {f"layer.{end}": np.array(part) for end, part in parts}
    wide = [part.astype(mx.float32) if mode == "affine" else part for part in numbers]

    def decode():
        values = mx.dequantize(codes, *wide, **settings, dtype=mx.float32)
        mx.eval(values)
        return values

    return Sample(tensors, {"quantization": settings}, decode)


def _integers(bits, symmetric=True):
    weights = {"num_bits": bits, "symmetric": symmetric, "strategy": "group", "group_size": 128}
    return partial(compressed_tensors, layout="pack-quantized", **weights)


def _floats(layout, bits, strategy, **more):
    return partial(
        compressed_tensors, layout=layout, type="float", num_bits=bits, strategy=strategy, **more
    )


SAMPLES = {
    "fp8 blocks": fp8,
    "gpt-oss mxfp4": gpt_oss,
    **{f"compressed-tensors int{bits}": _integers(bits) for bits in (3, 4, 8)},
    "compressed-tensors int4 with zeros": _integers(4, symmetric=False),
    "compressed-tensors int8 rows": partial(
        compressed_tensors, layout="int-quantized", num_bits=8, strategy="channel"
    ),
    "compressed-tensors fp8": _floats("float-quantized", 8, "tensor"),
    "compressed-tensors fp8 rows": _floats("float-quantized", 8, "channel"),
    "compressed-tensors fp8 blocks": _floats(
        "float-quantized", 8, "block", block_structure=[128, 128]
    ),
    "compressed-tensors nvfp4": _floats(
        "nvfp4-pack-quantized", 4, "tensor_group", group_size=16, scale_dtype=torch.float8_e4m3fn
    ),
    "compressed-tensors mxfp4": _floats(
        "mxfp4-pack-quantized", 4, "group", group_size=32, scale_dtype=torch.uint8
    ),
    "compressed-tensors mxfp8": _floats(
        "mxfp8-quantized", 8, "group", group_size=32, scale_dtype=torch.uint8
    ),
    "modelopt nvfp4": modelopt,
    **{f"gptq int{bits}": partial(gptq, bits=bits) for bits in (2, 3, 4, 8)},
    "gptq int4 act-order": partial(gptq, act_order=True),
    "awq": awq,
    "bitsandbytes nf4": partial(bitsandbytes_4bit, kind="nf4", nested=False),
    "bitsandbytes nf4 nested": partial(bitsandbytes_4bit, kind="nf4", nested=True),
    "bitsandbytes fp4": partial(bitsandbytes_4bit, kind="fp4", nested=False),
    "bitsandbytes int8": bitsandbytes_8bit,
    **{f"mlx int{bits}": partial(mlx, bits=bits) for bits in (2, 3, 4, 5, 6, 8)},
    "mlx mxfp4": partial(mlx, mode="mxfp4", group=32),
    "mlx nvfp4": partial(mlx, mode="nvfp4", group=16),
    "mlx mxfp8": partial(mlx, mode="mxfp8", bits=8, group=32),
}


def make(kind, rows, columns):
    if str(LIBRARIES) not in sys.path:
        sys.path.append(str(LIBRARIES))
    torch.manual_seed(0)
    return SAMPLES[kind](torch.randn(rows, columns) / 20)


def main(folder):
    for kind in SAMPLES:
        sample = make(kind, 256, 384)
        sample.save(Path(folder, kind))
        values = sample.decode()
        values = values if isinstance(values, torch.Tensor) else np.array(values)
        wb.save(Path(folder, f"{kind}.safetensors"), {"values": values})


if __name__ == "__main__":
    main(sys.argv[1])
