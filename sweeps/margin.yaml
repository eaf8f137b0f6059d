# DNA's reward scale and margin, around the paper's alpha = 2 and beta = 0.2.
name: margin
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
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
grid:
  train.dna.alpha: [1, 2, 4]
  train.dna.beta: [0, 0.2, 1]
