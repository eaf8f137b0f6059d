# Table I: untrained models on VS-TDX. docs/paper.md says how each of the paper's models is covered.
# Served models need OPENAI_API_KEY, ANTHROPIC_API_KEY and GEMINI_API_KEY; without its key, a cell fails alone.
name: table1
model:
  quantization: none
eval:
  benchmarks: {vs-tdx: "hf://datasets/topyun/VS-TDX"}
  protocol: generate
linked:
  - {model.name: Salesforce/blip2-opt-2.7b}
  - {model.name: llava-hf/llava-1.5-7b-hf}
  - {model.name: OpenGVLab/InternVL3-8B-hf} # in place of InternVL2-8B, which has no transformers class
  - {model.name: Qwen/Qwen2-VL-7B-Instruct, model.processor.max_pixels: 262144}
  # These are of the paper's time. Where a provider has retired one, name a current model.
  - {model.name: gemini-1.5-pro-002, model.endpoint: gemini}
  - {model.name: gpt-4o-2024-08-06, model.endpoint: openai}
  - {model.name: claude-3-5-sonnet-20240620, model.endpoint: anthropic}
  # Phantom-7B, MiniCPM-V 2.5 and VideoLLaMA2 can be evaluated only through a server of your own:
  # - {model.name: openbmb/MiniCPM-Llama3-V-2_5, model.endpoint: "http://localhost:8000/v1"}
