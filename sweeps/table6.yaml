# Table VI: five objectives at two sizes. As in the paper, DNA has three negatives and the others one.
# This uses Qwen2-VL-7B, since Phantom has not run here on real weights. For the paper's Phantom rows, add
#   model.name=BK-Lee/Phantom-7B 'model.processor={}' train.lora_rank=256 eval.max_new_tokens=256 train.deepspeed.stage=0
name: table6
model:
  name: Qwen/Qwen2-VL-7B-Instruct
  quantization: nf4
  processor: {max_pixels: 262144}
train:
  data: data/train.jsonl # the authors' training set: see github.com/top-yun/VS-TDX
  lr: 2e-5
  epochs: 1
  lora_rank: 64
eval:
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
grid:
  train.objective: [sft, dpo, ipo, simpo, dna]
  train.n: [200, 50]
