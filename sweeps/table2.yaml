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
linked:
  # Phantom-7B and InternVL2-8B have no transformers class. LLaVA-1.5 and InternVL3 stand in, at their ranks.
  - {model.name: llava-hf/llava-1.5-7b-hf, train.lora_rank: 256}
  - {model.name: Qwen/Qwen2-VL-7B-Instruct, model.processor.max_pixels: 262144, train.lora_rank: 64}
  - {model.name: OpenGVLab/InternVL3-8B-hf, train.lora_rank: 64}
grid:
  train.objective: [sft, dna]
