"""Tensor parallelism in Hugging Face Transformers, on a tiny Llama with random weights.

collrt-launch --gloo -n 2 examples/frameworks/with_tensor_parallel.py
"""

import os
import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4
)
with tempfile.TemporaryDirectory() as folder:  # stands for a model's name
    LlamaForCausalLM(config).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, tp_plan="auto")
for tokens in torch.randint(64, (3, 2, 8)):
    loss = model(tokens, labels=tokens).loss
    if os.environ["RANK"] == "0":
        print("loss", loss.item())
