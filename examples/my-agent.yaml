# SmolLM2 learns from the reward of my_agent.py alone, with no demonstration. It is sized for a CPU.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 8, alpha: 16}
envs:
  products: {use: harness, file: teams.jsonl, run: "my_agent:solve"}
method:
  backbone: {kl: 0.0, entropy: 0.0}
  supervision: {kind: none}
  retention: {kind: none}
train: {steps: 12, tasks: 8, group_size: 8, learning_rate: 1.0e-3, minibatch_rows: 32, validate_every: null}
stages: [{env: products}]
probes: [{kind: own_text, samples: 0}]
registry: {name: my-agent}
