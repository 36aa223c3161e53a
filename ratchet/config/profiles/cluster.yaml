# A 7B model trained in full on eight GPUs of 80 GB, in the Ray cluster that this machine is part of.
model:
  name: Qwen/Qwen2.5-7B-Instruct
  device: cuda
  microbatch_tokens: 16384
engines:
  learner: {kind: deepspeed, ranks: 6, zero: 3}
  sampler: {kind: vllm}
  ray: {address: auto, samplers: 2}
  overlap: true
envs:
  scienceworld: {simulators: 32, evaluation_tasks: 300}
registry: {name: ratchet-cluster}
