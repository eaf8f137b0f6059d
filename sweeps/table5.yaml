# Table V: whether SAFT preserves performance on ordinary photographs.
# This uses Qwen2-VL-7B, since Phantom has not run here on real weights. For the paper's Phantom rows, add
#   model.name=BK-Lee/Phantom-7B 'model.processor={}' train.lora_rank=256 eval.max_new_tokens=256 train.deepspeed.stage=0
name: table5
model:
  name: Qwen/Qwen2-VL-7B-Instruct
  quantization: nf4
  processor: {max_pixels: 262144}
train:
  data: data/train.jsonl # the authors' training set: see github.com/top-yun/VS-TDX
  lr: 2e-5
  epochs: 1
  lora_rank: 64
  objective: dna
  k: 3
  n: 200
eval:
  benchmarks:
    mme: hf://datasets/lmms-lab-encoder/MME
    mmbench: {data: "hf://datasets/lmms-lab-encoder/MMBench/en", split: dev}
    mmmu: {data: "hf://datasets/lmms-lab-encoder/MMMU", split: validation}
    seed: hf://datasets/lmms-lab-encoder/SEED-Bench
  protocol: generate
