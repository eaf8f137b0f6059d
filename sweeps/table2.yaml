# Table II: three models, each untrained, with SFT and with SAFT.
name: table2
model:
  quantization: nf4
train:
  data: data/train.jsonl # the authors' training set: see github.com/top-yun/VS-TDX
  n: 200
  k: 3
  lr: 2e-5
  epochs: 1
eval:
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
  order: image_first
  max_new_tokens: 32
linked: # each is asked as in Table I
  - model.name: BK-Lee/Phantom-7B
    train.lora_rank: 256
    train.deepspeed.stage: 0 # spares a copy of the adapter, so that it fits 24 GB
    eval.max_new_tokens: 256
  - model.name: Qwen/Qwen2-VL-7B-Instruct
    model.processor.max_pixels: 262144
    train.lora_rank: 64
    eval.order: text_first
  - model.name: OpenGVLab/InternVL2-8B
    model.processor.max_patches: 12
    train.lora_rank: 64
    eval.max_new_tokens: 1024
grid:
  train.objective: [sft, dna]
