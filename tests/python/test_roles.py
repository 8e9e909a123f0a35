"""What a name says of its tensor."""

import pytest

import weightbox as wb
from models import weights


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("blk.3.attn_q.weight", ("attn_q", 3, None, "weight")),
        ("blk.12.shortconv.in_proj.bias", ("shortconv.in_proj", 12, None, "bias")),
        ("blk.1.ssm_a", ("ssm_a", 1, None, "")),
        ("blk.0.ffn_up.weight.lora_a", ("ffn_up", 0, None, "weight.lora_a")),
        ("token_embd.weight", ("token_embd", None, None, "weight")),
        ("output.weight", ("output", None, None, "weight")),
        ("model.layers.3.self_attn.q_proj.weight", ("attn_q", 3, None, "weight")),
        ("model.layers.3.self_attn.q_proj.lora_A.weight", ("attn_q", 3, None, "lora_A.weight")),
        ("model.language_model.norm.weight", ("output_norm", None, None, "weight")),
        ("lm_head.weight", ("output", None, None, "weight")),
        ("transformer.wte.weight", ("token_embd", None, None, "weight")),
        ("h.11.attn.c_proj.bias", ("attn_output", 11, None, "bias")),
        ("h.11.mlp.c_proj.weight", ("ffn_down", 11, None, "weight")),
        ("encoder.layer.2.attention.output.dense.weight", ("attn_output", 2, None, "weight")),
        ("encoder.layer.2.output.dense.weight", ("ffn_down", 2, None, "weight")),
        ("model.layers.1.mlp.gate.weight", ("ffn_gate_inp", 1, None, "weight")),
        ("model.layers.1.mlp.experts.17.up_proj.weight", ("ffn_up_exps", 1, 17, "weight")),
        ("model.layers.1.block_sparse_moe.experts.0.w2.weight", ("ffn_down_exps", 1, 0, "weight")),
        ("model.layers.1.mlp.experts.gate_up_proj", ("ffn_gate_up_exps", 1, None, "")),
        ("model.layers.1.mlp.shared_experts.up_proj.weight", ("ffn_up_shexp", 1, None, "weight")),
        ("down_blocks.2.resnets.1.conv1.weight", (None, 2, None, "")),
        ("layers.1234567890.q_projection", (None, None, None, "")),
        ("\udcff..7", (None, 7, None, "")),
        ("blk.7", (None, 7, None, "")),
        ("", (None, None, None, "")),
    ],
)
def test_a_names_role(name, expected):
    role = wb.role(name)
    assert (role.name, role.layer, role.expert, role.parameter) == expected
    assert name.startswith(role.prefix)
    assert role.prefix.rpartition(".")[2] == ("" if role.layer is None else str(role.layer))


def test_a_function_can_choose_by_role(tmp_path):
    tensors = {
        f"h.{i}.mlp.{role}.weight": weights(2, 32) for i in (0, 1) for role in ("c_fc", "c_proj")
    }

    def choose(tensor):
        return "q8_0" if tensor.role[:2] == ("ffn_down", 1) else None

    report = wb.save(tmp_path / "m.hk", tensors, encoding=choose)
    assert [row.encoding for row in report.tensors] == ["f32", "f32", "f32", "q8_0"]
