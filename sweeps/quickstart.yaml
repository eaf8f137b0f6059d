# A first sweep for a CPU. The scenes are synthetic: its scores say nothing about real sensors.
name: quickstart
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  processor: {do_image_splitting: false}
train:
  data: synthetic://train?images=8&sensors=thermal,depth,xray
  lr: 3e-4
  batch_size: 1
  lora_rank: 16
eval:
  benchmarks:
    synthetic: synthetic://test?images=6&sensors=thermal,depth,xray,rgb
  protocol: text # a model this small is at chance on option letters
  blind: true
grid:
  train.objective: [sft, dna]
  train.k: [1, 3]
