# Table VI mixes the effect of the loss with that of k. Here every preference loss has the same k, over three seeds.
name: equal-k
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
  train.objective: [sft, dpo, ipo, simpo, dna]
  train.n: [200, 50]
  train.seed: [0, 1, 2]
