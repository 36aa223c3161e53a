# pythia-14m on all 30 ScienceWorld tasks, with the settings of the profile `small` and no retention.
model: {name: EleutherAI/pythia-14m, freeze_embeddings: true}
# Most of these tasks offer no shortlist, so the model writes each action itself.
prompt: {context: transcript, actions: choice, wording: brief, max_prompt_tokens: 2000, max_reply_tokens: 20}
method:
  backbone: {kl: 0.0, entropy: 0.0}
  supervision: {kind: tsrl, delta: 0.5, anneal_steps: null}
  retention: {kind: none}
train:
  steps: 200
  tasks: 8
  group_size: 2
  optimiser: muon
  learning_rate: 8.0e-4
  schedule: linear
  warmup_steps: 4
  minibatch_rows: 12
  validate_every: null
envs:
  scienceworld: {max_turns: 30, train_tasks: 1600}
stages: [{env: scienceworld}]
registry: {enabled: false}
