"""The same work with TRL and a batched `generate` loop: same base, precision, LoRA and data."""

import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from tests.speed.sides import IMAGES_A_STEP, LR, MODEL, RANK, SETTINGS
from vsx_ray.data.images import render
from vsx_ray.models.loading import import_bitsandbytes
from vsx_ray.models.precision import bf16_is_fast

LOSSES = {"dpo": "sigmoid", "ipo": "ipo"}
# As our own `auto` chooses, so that neither side emulates bf16.
DTYPE = torch.bfloat16 if bf16_is_fast(torch.device("cpu")) else torch.float32


def load(attention, name=MODEL, dtype=DTYPE):
    import_bitsandbytes()
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=["model.vision_model", "model.connector", "model.visual", "lm_head"],
    )
    model = AutoModelForImageTextToText.from_pretrained(
        name,
        dtype=dtype,
        quantization_config=nf4,
        attn_implementation=attention,
        device_map={"": "cpu"},
    )
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # or gradients are zero after a reference pass
    options = SETTINGS["processor"] if name == MODEL else {}
    return model, AutoProcessor.from_pretrained(name, **options)


def prompt_of(processor, question):
    content = [{"type": "image"}, {"type": "text", "text": question}]
    return processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)


def row_of(processor, question, objective):
    """Text rather than messages, so that TRL scores the same tokens as we do."""
    row = {"images": [render(question.picture)], "prompt": prompt_of(processor, question.question)}
    lead, end = "" if row["prompt"].endswith("\n") else " ", processor.tokenizer.eos_token
    right, wrong = (lead + answer + end for answer in (question.answer, question.negatives[0]))
    return row | ({"completion": right} if objective == "sft" else {"chosen": right, "rejected": wrong})


def trainer(model, processor, examples, objective, batch, rank=RANK):
    from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

    rows = [row_of(processor, question, objective) for example in examples for question in example]
    options = {
        "output_dir": tempfile.gettempdir(),
        "per_device_train_batch_size": batch,
        "gradient_accumulation_steps": max(IMAGES_A_STEP * len(examples[0]) // batch, 1),
        "num_train_epochs": 1,
        "learning_rate": LR,
        "lr_scheduler_type": "constant",
        "max_length": None,
        "use_cpu": True,
        "bf16": model.dtype == torch.bfloat16,
        "activation_checkpointing": False,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    lora = LoraConfig(r=rank, lora_alpha=rank, target_modules=r".*(text|language)_model.*_proj")
    shared = {"train_dataset": Dataset.from_list(rows), "processing_class": processor, "peft_config": lora}
    if objective == "sft":
        return SFTTrainer(model, args=SFTConfig(**options), **shared)
    return DPOTrainer(
        model, args=DPOConfig(loss_type=[LOSSES[objective], "sft"], beta=0.1, **options), **shared
    )


def first_loss(made):
    """The loss of the first question, before any step."""
    with torch.no_grad():
        return float(made.compute_loss(made.model, made.data_collator([made.train_dataset[0]])))


@torch.no_grad()
def generate(model, processor, requests, batch):
    replies = []
    for start in range(0, len(requests), batch):
        prompts = [request.prompt for request in requests[start : start + batch]]
        texts = [prompt_of(processor, prompt.parts[1]) for prompt in prompts]
        images = [[render(prompt.pictures[0])] for prompt in prompts]
        inputs = processor(text=texts, images=images, padding=True, padding_side="left", return_tensors="pt")
        output = model.generate(**inputs, do_sample=False, max_new_tokens=requests[0].max_new_tokens)
        replies += processor.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return replies
