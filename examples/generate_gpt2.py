"""Tensor-parallel text generation with GPT-2, in NumPy.

Each rank loads only its own attention heads, its part of every MLP and its part of the
vocabulary. Two all-reduces per block put the partial results together.

    pip install huggingface_hub safetensors "tokenizers>=1"
    collrt-launch -n 2 examples/generate_gpt2.py "The best way to learn a language is"
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer

import collrt

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


class Model:
    def __init__(self, folder, config, group):
        self.config, self.group, self.weights, self.cache = config, group, {}, {}
        width, self.head = config["n_embd"], config["n_embd"] // config["n_head"]
        heads = self.share(config["n_head"], self.head)
        hidden, self.words = self.share(config.get("n_inner") or 4 * width), self.share(config["vocab_size"])
        qkv = [slice(heads.start + i * width, heads.stop + i * width) for i in range(3)]
        with safe_open(folder / "model.safetensors", "numpy") as file:
            for key in file.keys():  # noqa: SIM118 (not a dict)
                stored, name = file.get_slice(key), key.removeprefix("transformer.")
                if "c_attn" in name:
                    part = np.concatenate([stored[..., columns] for columns in qkv], axis=-1)
                elif "c_fc" in name:
                    part = stored[..., hidden]
                elif name.endswith("c_proj.weight"):
                    part = stored[heads if "attn" in name else hidden]
                elif name.endswith(("attn.bias", "masked_bias")):  # stored masks
                    continue
                else:
                    part = stored[self.words] if name == "wte.weight" else stored[:]
                self.weights[name] = part

    def share(self, count, unit=1):
        rank, size = self.group.rank, self.group.size
        return slice(count * rank // size * unit, count * (rank + 1) // size * unit)

    def norm(self, x, name):
        x = x - x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.config["layer_norm_epsilon"])
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def spread(self, x, name):
        """From the whole input to this rank's columns: nothing to exchange."""
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def collect(self, x, name):
        """From this rank's columns to the whole output: a sum over the ranks."""
        y = x @ self.weights[f"{name}.weight"]
        collrt.all_reduce(y, group=self.group)
        return y + self.weights[f"{name}.bias"]

    def attend(self, qkv, block, start):
        q, k, v = qkv.reshape(len(qkv), 3, -1, self.head).transpose(1, 2, 0, 3)
        if start:
            k, v = (np.concatenate(pair, axis=1) for pair in zip(self.cache[block], (k, v), strict=True))
        self.cache[block] = k, v
        visible = np.tri(len(qkv), k.shape[1], start, dtype=bool)
        scores = np.where(visible, q @ k.transpose(0, 2, 1) / self.head**0.5, -np.inf)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return (odds / odds.sum(axis=-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(len(qkv), -1)

    def next_token(self, tokens, start):
        table, rows = self.weights["wte.weight"], np.array(tokens[start:]) - self.words.start
        x = np.where(((rows >= 0) & (rows < len(table)))[:, None], table[rows % len(table)], 0)
        collrt.all_reduce(x, group=self.group)  # each token's row comes from the rank that has it
        x += self.weights["wpe.weight"][start : len(tokens)]
        for block in (f"h.{number}" for number in range(self.config["n_layer"])):
            qkv = self.spread(self.norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            x += self.collect(self.attend(qkv, block, start), f"{block}.attn.c_proj")
            hidden = gelu(self.spread(self.norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"))
            x += self.collect(hidden, f"{block}.mlp.c_proj")
        logits = table @ self.norm(x[-1], "ln_f")
        best = np.empty((self.group.size, 2))  # each rank's highest logit, and its token
        collrt.all_gather(best, np.array([[logits.max(), logits.argmax() + self.words.start]]), self.group)
        return int(best[best[:, 0].argmax(), 1])

    def generate(self, prompt, count):
        tokens = list(prompt)
        for step in range(count):
            tokens.append(self.next_token(tokens, len(tokens) - 1 if step else 0))
        return tokens


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
parser.add_argument("--tokens", type=int, default=20)
args = parser.parse_args()

world = collrt.init()
folder = args.model
if world.rank == 0 and not Path(folder).is_dir():
    folder = snapshot_download(args.model, allow_patterns=FILES)
folder = Path(collrt.broadcast_object(folder))
config = json.loads((folder / "config.json").read_text())
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
prompt = list(tokenizer.encode(args.prompt).ids)
if world.size > config["n_head"]:
    parser.error(f"the model has {config['n_head']} heads, so use at most that many ranks")
if not 0 < len(prompt) <= config["n_positions"] - args.tokens:
    parser.error(f"give a prompt; with the new tokens, the model holds {config['n_positions']} at most")

model = Model(folder, config, world)
collrt.barrier()
start = time.perf_counter()
tokens = model.generate(prompt, args.tokens)
if world.rank == 0:
    print(tokenizer.decode(tokens))
    print(f"{args.tokens / (time.perf_counter() - start):.1f} tokens a second on {world.size} ranks")
    assert tokens == Model(folder, config, collrt.new_group([0])).generate(prompt, args.tokens)
    print("The tokens match those of a single process.")
