# pythia-14m learns to call the tools of desk.py, and keeps that while it learns teams.jsonl. It is sized for a CPU.
model: {name: EleutherAI/pythia-14m, freeze_embeddings: true}
envs:
  desk:
    use: dataset
    file: tickets.jsonl
    tools: ["desk:lookup", "desk:cancel"]
    reward: "desk:solved"
    demonstrations: ticket-demonstrations.jsonl
    max_turns: 3
    max_reply_tokens: 32
  teams: {use: dataset, file: teams.jsonl, reward: exact, max_reply_tokens: 4}
method:
  backbone: {kl: 0.0, entropy: 0.0}
  supervision: {kind: tsrl, delta: 0.5, anneal_steps: null}
  retention: {kind: guard, weight: 5.0, anchor: null}
train:
  tasks: 16
  group_size: 1
  optimiser: muon
  learning_rate: 6.0e-4
  schedule: linear
  warmup_steps: 4
  minibatch_rows: 8
  validate_every: null
stages:
  - {env: desk, train: {steps: 80}}
  - {env: teams, train: {steps: 30, learning_rate: 2.0e-4}}
probes: [{kind: own_text, samples: 0}]
registry: {name: desk}
