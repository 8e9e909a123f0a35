"""Tiny random models of real architectures, for the tests against PEFT and the Trainer."""

import torch
import transformers as hf

import weightbox as wb

TOKENS = torch.arange(1, 25).reshape(2, 12)

_COMMON = {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": False,
}
_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}
_MOE = _LLAMA | {"num_experts_per_tok": 2}
_T5 = {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 4}
_BART = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
_KINDS = {
    "llama": ("llama", _LLAMA),
    "tied": ("llama", _LLAMA | {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", _LLAMA),
    "gpt2": ("gpt2", _GPT2),
    "gpt_bigcode": ("gpt_bigcode", _GPT2),
    "bert": ("bert", _LLAMA | {"tie_word_embeddings": True}),
    "roberta": ("roberta", _LLAMA | {"tie_word_embeddings": True}),
    "albert": ("albert", _LLAMA | {"tie_word_embeddings": True}),
    "modernbert": ("modernbert", _LLAMA | {"tie_word_embeddings": True}),
    "biogpt": ("biogpt", _LLAMA | {"tie_word_embeddings": True}),
    "gpt_neox": ("gpt_neox", _LLAMA),
    "t5": ("t5", _T5),
    "bart": ("bart", _BART | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}),
    "mixtral": ("mixtral", _MOE | {"num_local_experts": 3}),
    "qwen3_moe": ("qwen3_moe", _MOE | {"num_experts": 3, "moe_intermediate_size": 32}),
    "gpt_oss": ("gpt_oss", _MOE | {"num_local_experts": 3, "intermediate_size": 32, "head_dim": 8}),
}


def build(kind):
    torch.manual_seed(0)
    model_type, fields = _KINDS[kind]
    auto = hf.AutoModelForMaskedLM if "bert" in kind else hf.AutoModelForCausalLM
    config = hf.AutoConfig.for_model(model_type, **_COMMON, **fields)
    auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else auto
    return perturb(auto.from_config(config))


def start(folder, kind):
    """A model as transformers loads it, and the history of its HK file."""
    model = build(kind)
    model.save_pretrained(folder / "base")
    wb.convert(folder / "base", folder / "model.hk")
    return type(model).from_pretrained(folder / "base"), wb.Lineage(folder / "model.hk")


@torch.no_grad()
def perturb(model):
    """Moves every trainable parameter, as training would: none is left at zero or one."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn_like(parameter)
    return model.eval()


@torch.no_grad()
def logits(model, tokens=TOKENS):
    more = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model.eval()(input_ids=tokens, **more).logits


class Convolutions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.plane = torch.nn.Conv2d(3, 5, (3, 2))
        self.point = torch.nn.Conv2d(5, 5, 1)
        self.volume = torch.nn.Conv3d(1, 4, 2)
        self.line = torch.nn.Conv1d(4, 4, 3)

    def forward(self, image):
        return self.line(self.volume(self.point(self.plane(image)).unsqueeze(1)).flatten(2))
