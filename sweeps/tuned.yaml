# Table VI with every objective tuned. Each objective gets the same search at each size, on held-out training images.
# That is 10 searches of 16 trials, most of them stopped early; each winner then runs with three seeds.
# As in the paper, DNA has three negatives and the others one. The paper uses Phantom-7B; this uses Qwen2-VL-7B.
name: tuned
model:
  name: Qwen/Qwen2-VL-7B-Instruct
  quantization: nf4
  processor: {max_pixels: 262144}
train:
  data: data/train.jsonl # the authors' training set: see github.com/top-yun/VS-TDX
  validation: 0.15 # held out before n are drawn
  epochs: 1
  lora_rank: 64
eval:
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
grid:
  train.objective: [sft, dpo, ipo, simpo, dna]
  train.n: [null, 50] # null is all that are left: about 170 of the authors' 200 for each sensor
  train.seed: [0, 1, 2]
search:
  trials: 16
  space: # each range contains the default, and an objective is searched only over the keys that it has
    train.lr: {loguniform: [5e-6, 5e-4]}
    train.dpo.beta: {loguniform: [0.01, 1]}
    train.ipo.beta: {loguniform: [0.01, 1]}
    train.simpo.beta: {loguniform: [0.5, 10]}
    train.simpo.gamma: {uniform: [0, 2]}
    train.dna.alpha: {loguniform: [0.5, 10]}
    train.dna.beta: {uniform: [0, 2]}
