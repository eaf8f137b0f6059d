# Table IV: the number of training images per sensor.
# The paper uses Phantom-7B, which has no transformers class; this uses Qwen2-VL-7B.
name: table4
model:
  name: Qwen/Qwen2-VL-7B-Instruct
  quantization: nf4
  processor: {max_pixels: 262144}
train:
  data: data/train.jsonl # the authors' training set: see github.com/top-yun/VS-TDX
  lr: 2e-5
  epochs: 1
  lora_rank: 64
  k: 3
eval:
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
grid:
  train.objective: [sft, dna]
  train.n: [50, 100]
