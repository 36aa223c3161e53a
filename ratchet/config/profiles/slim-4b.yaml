# The SLIM paper's ALFWorld set-up: GRPO with no KL and no supervision.
# Its bank and its LLM writer are yours to name, in method.skills.bank and method.skills.writer.
model: {name: Qwen/Qwen3-4B, microbatch_tokens: 16384}
engines: {prefer_vllm: true}
prompt: {history: 50, max_prompt_tokens: 4096, max_reply_tokens: 512, require_reasoning: true}
method:
  backbone: {kind: grpo, kl: 0.0, std_floor: 0.0}
  supervision: {kind: none}
  credit: {kind: outcome}
  skills:
    kind: slim
    rule: paper
    retrieval: {embedder: Qwen/Qwen3-Embedding-0.6B, min_cosine: 0.45, min_cosine_untyped: 0.45}
  retention: {kind: none}
train: {steps: 120, tasks: 16, group_size: 8, learning_rate: 1.0e-6, minibatch_rows: 32}
stages: [{env: alfworld}]
registry: {name: ratchet-slim-4b}
