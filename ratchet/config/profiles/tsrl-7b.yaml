# The TSRL paper's chain. Its batch of 64 is taken to count tasks.
model: {name: Qwen/Qwen2.5-7B-Instruct, microbatch_tokens: 16384}
engines: {prefer_vllm: true}
prompt: {require_reasoning: true}
method:
  backbone: {kind: grpo, std_floor: 0.0}
  supervision: {kind: tsrl, delta: 0.0, anneal_steps: 100}
  credit: {kind: outcome}
  retention: {kind: none}
train: {steps: 150, tasks: 64, group_size: 8}
envs:
  webshop: {train_tasks: 9600}
  scienceworld: {max_turns: 30, train_tasks: null, simulators: 8}
stages: [{env: alfworld}, {env: webshop}, {env: scienceworld}]
registry: {name: ratchet-tsrl-7b}
