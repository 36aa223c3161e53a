# The TSRL paper's Deep Search set-up. Its batch of 256 is taken to count tasks. Give it data and a web search.
# Its probes need `ratchet data fetch aime`.
model: {name: Qwen/Qwen2.5-32B-Instruct, microbatch_tokens: 16384}
engines: {prefer_vllm: true}
method:
  backbone: {kind: grpo, kl: 0.001, std_floor: 0.0}
  supervision: {kind: tsrl, delta: 0.0, anneal_steps: 50}
  credit: {kind: outcome}
  retention: {kind: none}
train: {steps: 100, tasks: 256, group_size: 8}
# The model's whole context. An episode that outgrows even that loses its oldest observations.
prompt: {max_prompt_tokens: 32768, require_reasoning: true}
envs:
  deepsearch: {max_turns: 80, history: 80, train_tasks: 25600}
stages: [{env: deepsearch}]
probes: [aime24, aime25]
registry: {name: ratchet-tsrl-deepsearch-32b}
