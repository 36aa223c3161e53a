# A pretrained model through LoRA on one GPU, with the papers' prompts and batch sizes.
model:
  name: Qwen/Qwen2.5-1.5B-Instruct
  lora: {rank: 32, alpha: 64}
  device: cuda
  microbatch_tokens: 16384
  # For the torch sampler. vLLM takes all the episodes of a step at once.
  sampler_width: 64
engines: {prefer_vllm: true}
train: {learning_rate: 1.0e-5}
envs:
  scienceworld: {simulators: 8, evaluation_tasks: 300}
registry: {name: ratchet-gpu}
