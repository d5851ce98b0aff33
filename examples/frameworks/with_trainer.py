"""The Trainer of Hugging Face Transformers, on a tiny GPT-2 with random weights.

collrt-launch --gloo -n 2 examples/frameworks/with_trainer.py
"""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
config = GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (16, 8))]
arguments = TrainingArguments(
    output_dir="trainer-output",
    use_cpu=True,
    max_steps=4,
    per_device_train_batch_size=2,
    learning_rate=0.01,
    logging_steps=1,
    save_strategy="no",
    disable_tqdm=True,
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts, eval_dataset=texts)
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
losses.append(trainer.evaluate()["eval_loss"])
if trainer.is_world_process_zero():
    for loss in losses:
        print("loss", loss)
