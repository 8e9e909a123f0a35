"""What the tests of the families are made of."""

from dataclasses import dataclass, field

import torch
import transformers as hf

from llama_tools import byte_tokenizer

SIZES = {
    "vocab_size": 264,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}


@dataclass
class Case:
    """A tiny model of one family. A sliding window must be under 40 tokens, the text's length."""

    family: str
    model_type: str
    settings: dict = field(default_factory=dict)
    tolerance: float = 2e-5
    """Of the logits, as a share of the largest."""
    text: dict | None = None
    """For a larger model: the settings of its text part. `settings` is then for the whole."""
    fused: bool = False
    """Saves the tensors as transformers holds them, and not as the checkpoints are published."""
    inexact: tuple[str, ...] = ()
    """Globs for the tensors that come back only within rounding."""
    losses: tuple[str, ...] = ()
    """A regex for each loss that the conversion must report."""

    def build(self):
        """Every weight, norm and bias is random, so that each matters to the logits."""
        torch.manual_seed(0)
        if self.text is None:
            config = hf.AutoConfig.for_model(self.model_type, **SIZES | self.settings)
            model = hf.AutoModelForCausalLM.from_config(config)
        else:
            settings = {"text_config": SIZES | self.text} | self.settings
            config = hf.AutoConfig.for_model(self.model_type, **settings)
            model = hf.AutoModelForImageTextToText.from_config(config)
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) * 0.15
        for name, buffer in model.named_buffers():
            if name.endswith(("_bias", "_scalar")):
                buffer += torch.randn_like(buffer) * 0.15
        return model.eval()

    def save(self, folder):
        model = self.build()
        model.save_pretrained(folder, save_original_format=not self.fused)
        byte_tokenizer().save_pretrained(folder)
        return model
