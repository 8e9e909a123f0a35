"""Random weights in each packed scheme, with their values worked out in NumPy."""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import weightbox as wb
from language_models import llama, llama_shapes

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Packed:
    members: dict
    """By what follows the module's name."""
    values: np.ndarray
    config: dict = field(default_factory=dict)
    encoding: str = "f32"
    """What holds the values exactly, if the rows are whole blocks."""


def method(name, **settings):
    return {"quantization_config": {"quant_method": name} | settings}


def stream(codes, bits):
    """Each row's codes as one string of bits, in 32-bit words."""
    string = (codes[..., None] >> np.arange(bits) & 1).astype("u1").reshape(*codes.shape[:-1], -1)
    string = np.pad(string, [(0, 0)] * (string.ndim - 1) + [(0, -string.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(string, axis=-1, bitorder="little")).view("i4")


def nibbles(codes):
    return (codes[..., 0::2] | codes[..., 1::2] << 4).astype("u1")


def spread(numbers, shape, rows, columns):
    """A number for each group, as one for each value."""
    wide = numbers.astype("f4").repeat(rows, -2).repeat(columns, -1)
    return wide[..., : shape[-2], : shape[-1]]


def grid(rng, shape, rows, columns, dtype="f4"):
    size = (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // columns))
    return rng.uniform(0.001, 0.01, size).astype(dtype)


def fp8_codes(rng, shape):
    return rng.uniform(-8, 8, shape).astype(E4M3)


def fp8_tensor(rng, shape, scale="weight_scale_inv", config=None):
    codes, factor = fp8_codes(rng, shape), np.array(rng.uniform(0.001, 0.01), "f4")
    return Packed({"weight": codes, scale: factor}, codes.astype("f4") * factor, config or {})


def fp8_blocks(rng, shape, side=48, dtype="f4", name="fp8"):
    codes, scales = fp8_codes(rng, shape), grid(rng, shape, side, side, dtype)
    values = codes.astype("f4") * spread(scales, shape, side, side)
    config = method(name, weight_block_size=[side, side])
    return Packed({"weight": codes, "weight_scale_inv": scales}, values, config)


def fp8_rows(rng, shape, name="fbgemm_fp8"):
    codes, scales = fp8_codes(rng, shape), grid(rng, shape, 1, shape[-1], BF16)
    members = {"weight": codes, "weight_scale": scales, "input_scale": np.ones(1, "f4")}
    return Packed(members, codes.astype("f4") * scales.astype("f4"), method(name))


def mxfp8(rng, shape):
    codes, scales = fp8_codes(rng, shape), grid(rng, shape, 1, 32, E8M0)
    values = codes.astype("f4") * spread(scales, shape, 1, 32)
    config = method("mxfp8", weight_block_size=[1, 32])
    return Packed({"weight": codes, "weight_scale_inv": scales.view("u1")}, values, config)


def comfy(rng, shape, layout="float8_e4m3fn"):
    packed = fp8_tensor(rng, shape, "weight_scale")
    packed.members["weight"] = packed.members["weight"].view("u1")
    packed.members["comfy_quant"] = np.frombuffer(json.dumps({"format": layout}).encode(), "u1")
    return packed


def fp4_under_fp8(rng, shape):
    codes, scales = rng.integers(0, 16, shape), grid(rng, shape, 1, 32, E8M0)
    members = {"weight": nibbles(codes).view("i1"), "scale": scales}
    config = method("fp8", weight_block_size=[128, 128])
    return Packed(members, E2M1[codes] * spread(scales, shape, 1, 32), config, "mxfp4")


def nvfp4(rng, shape, name="modelopt"):
    codes = rng.integers(0, 16, shape)
    scales = (grid(rng, shape, 1, 16) * 1000).astype(E4M3)
    factor, wide = np.float32([rng.uniform(0.001, 0.002)]), spread(scales, shape, 1, 16)
    if name == "modelopt":
        members = {"weight": nibbles(codes), "weight_scale": scales, "weight_scale_2": factor}
        return Packed(members, E2M1[codes] * (wide * factor), method(name, quant_algo="NVFP4"))
    members = {"weight_packed": nibbles(codes), "weight_scale": scales}
    members["weight_global_scale"] = 1 / factor
    config = method(name, format="nvfp4-pack-quantized")
    return Packed(members, E2M1[codes] * (wide / (1 / factor)), config)


def mxfp4(rng, shape):
    codes, scales = rng.integers(0, 16, shape), grid(rng, shape, 1, 32, E8M0)
    members = {"weight_packed": nibbles(codes), "weight_scale": scales.view("u1")}
    return Packed(members, E2M1[codes] * spread(scales, shape, 1, 32), method("mxfp4"), "mxfp4")


def config_group(**weights):
    return method("compressed-tensors", config_groups={"group_0": {"weights": weights}})


def int8_rows(rng, shape):
    codes, scales = rng.integers(-128, 128, shape, "i1"), grid(rng, shape, 1, shape[-1], BF16)
    values, config = codes * scales.astype("f4"), config_group(strategy="channel")
    return Packed({"weight": codes, "weight_scale": scales}, values, config, "q8_0")


def _group_order(rng, columns, group, shuffled):
    order = np.arange(columns, dtype="i4") // group
    return rng.permutation(order) if shuffled else order


def compressed(rng, shape, bits=4, symmetric=True, group=32, shuffled=False, dtype=BF16):
    codes, scales = rng.integers(0, 2**bits, shape), grid(rng, shape, 1, group, dtype)
    members = {"weight_packed": stream(codes, bits), "weight_scale": scales}
    members["weight_shape"] = np.int64(shape)
    zeros, order = (
        np.full(scales.shape, 2 ** (bits - 1)),
        _group_order(rng, shape[-1], group, shuffled),
    )
    if not symmetric:
        zeros = rng.integers(0, 2**bits, scales.shape)
        members["weight_zero_point"] = stream(zeros.T, bits).T
    if shuffled:
        members["weight_g_idx"] = order
    values = (codes - zeros[..., order]).astype("f4") * scales.astype("f4")[..., order]
    config = config_group(strategy="group", group_size=group, symmetric=symmetric, num_bits=bits)
    width = bits + (not symmetric)
    exact = "q4_0" if width <= 4 else "q5_0" if width == 5 else "q8_0" if width <= 8 else "f32"
    return Packed(members, values, config, "f32" if shuffled or dtype == "f4" else exact)


def gptq(rng, shape, bits=4, symmetric=False, group=32, shuffled=False, version=1, config=None):
    codes, scales = rng.integers(0, 2**bits, shape), grid(rng, shape, 1, group, "f2")
    zeros = rng.integers(version == 1, 2**bits, scales.shape)
    if symmetric:
        zeros[:] = 2 ** (bits - 1)
    order = _group_order(rng, shape[1], group, shuffled)
    members = {"qweight": stream(codes, bits).T, "scales": scales.T, "g_idx": order}
    members["qzeros"] = stream(zeros.T - (version == 1), bits)
    values = (codes - zeros[:, order]).astype("f4") * scales.astype("f4")[:, order]
    layout = "gptq" if version == 1 else "gptq_v2"
    config = config or method(
        "gptq", bits=bits, group_size=group, desc_act=shuffled, checkpoint_format=layout
    )
    width = bits + (not symmetric)
    exact = "q4_0" if width <= 4 else "q5_0" if width == 5 else "q8_0" if width <= 8 else "f32"
    return Packed(members, values, config, "f32" if shuffled else exact)


def awq(rng, shape, group=32):
    def words(codes):
        by_eight = codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return stream(by_eight.reshape(codes.shape[1], -1), 4)

    codes, scales = rng.integers(0, 16, shape), grid(rng, shape, 1, group, "f2")
    zeros = rng.integers(0, 16, scales.shape)
    values = (codes - spread(zeros, shape, 1, group)).astype("f4") * spread(scales, shape, 1, group)
    members = {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T}
    return Packed(members, values, method("awq", version="GEMM", group_size=group), "q5_0")


def mlx(rng, shape, bits=4, group=64):
    codes, scales = rng.integers(0, 2**bits, shape), -grid(rng, shape, 1, group, BF16)
    biases = grid(rng, shape, 1, group, BF16)
    values = codes.astype("f4") * spread(scales, shape, 1, group) + spread(biases, shape, 1, group)
    members = {"weight": stream(codes, bits).view("u4"), "scales": scales, "biases": biases}
    exact = "q4_1" if bits <= 4 else "q5_1" if bits == 5 else "f32"
    return Packed(members, values, {"quantization": {"bits": bits, "group_size": group}}, exact)


def mlx_floats(rng, shape, mode):
    group, bits = (16 if mode == "nvfp4" else 32), (8 if mode == "mxfp8" else 4)
    scales = (grid(rng, shape, 1, group) * 10).astype(E4M3 if mode == "nvfp4" else E8M0)
    codes = fp8_codes(rng, shape) if bits == 8 else rng.integers(0, 16, shape)
    stored, levels = (codes, codes.astype("f4")) if bits == 8 else (nibbles(codes), E2M1[codes])
    members = {"weight": stored.view("u4"), "scales": scales.view("u1")}
    config = {"quantization": {"bits": bits, "group_size": group, "mode": mode}}
    values = levels * spread(scales, shape, 1, group)
    return Packed(members, values, config, "f32" if bits == 8 else mode)


def bnb_4bit(rng, shape, nested=False, kind="nf4"):
    count = int(np.prod(shape))
    codes, levels = rng.integers(0, 16, count + count % 2), rng.uniform(-1, 1, 16).astype("f4")
    scales = rng.uniform(0.01, 0.1, -(-count // 64)).astype("f4")
    state = {"quant_type": kind, "blocksize": 64, "dtype": "bfloat16", "shape": list(shape)}
    members = {"weight": (codes[0::2] << 4 | codes[1::2]).astype("u1")[:, None]}
    members |= {"weight.absmax": scales, "weight.quant_map": levels}
    if nested:
        inner, table = rng.integers(0, 256, len(scales), "u1"), rng.uniform(-1, 1, 256).astype("f4")
        outer = rng.uniform(0.01, 0.02, -(-len(scales) // 256)).astype("f4")
        scales = table[inner] * outer.repeat(256)[: len(inner)] + np.float32(0.05)
        members |= {"weight.absmax": inner, "weight.nested_absmax": outer}
        members["weight.nested_quant_map"] = table
        state |= {"nested_blocksize": 256, "nested_offset": 0.05}
    text = np.frombuffer(json.dumps(state).encode(), "u1")
    members[f"weight.quant_state.bitsandbytes__{kind}"] = text
    values = (levels[codes[:count]] * scales.repeat(64)[:count]).reshape(shape)
    return Packed(members, values, method("bitsandbytes", load_in_4bit=True))


def bnb_8bit(rng, shape):
    codes = rng.integers(-127, 128, shape, "i1")
    scales = rng.uniform(0.01, 0.1, shape[0]).astype("f4")
    members = {"weight": codes, "SCB": scales, "weight_format": np.array(0, "u1")}
    values = codes * scales[:, None] * np.float32(1 / 127)
    return Packed(members, values, method("bitsandbytes", load_in_8bit=True))


AUTO_ROUND = method("auto-round", packing_format="auto_round:auto_gptq", group_size=32)
KINDS = {
    "fp8 tensor": partial(fp8_tensor, config=method("fp8")),
    "fp8 blocks": fp8_blocks,
    "fp8 e8m0 blocks": partial(fp8_blocks, dtype=E8M0),
    "fp8 rows": fp8_rows,
    "fp8 mistral": partial(fp8_tensor, scale="qscale_weight"),
    "fp8 fp4": fp4_under_fp8,
    "mxfp8": mxfp8,
    "comfy old": partial(fp8_tensor, scale="scale_weight"),
    "comfy new": comfy,
    "modelopt fp8": partial(fp8_rows, name="modelopt"),
    "modelopt nvfp4": nvfp4,
    "compressed nvfp4": partial(nvfp4, name="compressed-tensors"),
    "mxfp4": mxfp4,
    "compressed int8": int8_rows,
    **{f"compressed {bits}": partial(compressed, bits=bits) for bits in (1, 3, 4, 7, 8)},
    "compressed zeros": partial(compressed, symmetric=False),
    "compressed f32 scales": partial(compressed, symmetric=False, bits=3, dtype="f4"),
    "compressed act-order": partial(compressed, shuffled=True),
    **{f"gptq {bits}": partial(gptq, bits=bits) for bits in (2, 3, 4, 8)},
    "gptq symmetric": partial(gptq, symmetric=True, group=64),
    "gptq v2": partial(gptq, version=2),
    "gptq act-order": partial(gptq, shuffled=True),
    "auto-round": partial(gptq, config=AUTO_ROUND),
    "awq": awq,
    **{f"mlx {bits}": partial(mlx, bits=bits) for bits in (2, 3, 4, 5, 6, 8)},
    **{f"mlx {mode}": partial(mlx_floats, mode=mode) for mode in ("mxfp4", "nvfp4", "mxfp8")},
    "bnb fp4": partial(bnb_4bit, kind="fp4"),
    "bnb nested": partial(bnb_4bit, nested=True),
    "bnb int8": bnb_8bit,
}


def make(kind, shape, seed=0):
    return KINDS.get(kind, kind)(np.random.default_rng(seed), shape)


def save(path, packed, module="layer", extra=None, **options):
    """One weight, with its config."""
    tensors = {f"{module}.{end}": member for end, member in packed.members.items()}
    files = {"config.json": json.dumps(packed.config).encode()} if packed.config else None
    wb.save(path, tensors | (extra or {}), files=files, **options)
    return Path(path)


def packed_llama(path, kind, config=None):
    """A folder whose projections are packed, and a twin beside it that has their values in f32."""
    sizes = {"width": 64, "inner": 128, "layers": 1}
    members, values, settings = {}, {}, {}
    for seed, (name, shape) in enumerate(llama_shapes(**sizes).items()):
        if name.endswith("_proj.weight"):
            packed = make(kind, shape, seed)
            members |= {name.removesuffix("weight") + end: t for end, t in packed.members.items()}
            values[name], settings = packed.values, packed.config
    twin = llama(path.with_name(f"{path.name}-twin"), config, extra=values, dtype="f4", **sizes)
    model = wb.open(twin)
    whole = json.loads(model.files["config.json"]) | settings
    files = dict(model.files) | {"config.json": json.dumps(whole).encode()}
    wb.save(path, {n: t for n, t in model.items() if n not in values} | members, files=files)
    return path, twin
