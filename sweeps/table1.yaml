# Table I: untrained models on VS-TDX, each asked as the authors ask it. docs/paper.md gives the sources.
# Served models need OPENAI_API_KEY, ANTHROPIC_API_KEY and GEMINI_API_KEY; without its key, a cell fails alone.
name: table1
model:
  quantization: none
eval:
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
  order: image_first
  max_new_tokens: 32
linked:
  - {model.name: Salesforce/blip2-opt-2.7b}
  - {model.name: llava-hf/llava-1.5-7b-hf, eval.order: text_first, eval.max_new_tokens: 64}
  - {model.name: OpenGVLab/InternVL2-8B, model.processor.max_patches: 12, eval.max_new_tokens: 1024}
  - {model.name: DAMO-NLP-SG/VideoLLaMA2-7B, eval.max_new_tokens: 2048}
  - {model.name: openbmb/MiniCPM-Llama3-V-2_5, eval.max_new_tokens: 1024}
  - {model.name: Qwen/Qwen2-VL-7B-Instruct, model.processor.max_pixels: 262144, eval.order: text_first}
  - {model.name: BK-Lee/Phantom-7B, eval.max_new_tokens: 256}
  # These are of the paper's time. Where a provider has retired one, name a current model.
  - {model.name: gemini-1.5-pro-002, model.endpoint: gemini, eval.order: text_first, eval.max_new_tokens: 64}
  - {model.name: gpt-4o-2024-08-06, model.endpoint: {url: openai, detail: low}, eval.order: text_first}
  - {model.name: claude-3-5-sonnet-20240620, model.endpoint: anthropic}
