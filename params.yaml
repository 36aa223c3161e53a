# The one configuration. A profile (--profile) and then each --set key=value lie over it.
# `ratchet run --dry-run` prints every setting with the value that it ends up with.
version: 2                       # of this file's format
seed: 0
model: {name: pocket}            # or a Hugging Face name or folder
method: {}                       # lies over the model's own method, and a stage may override any part
pocket_method:                   # the pocket model's own; a pretrained model's is TSRL on GRPO with live replay
  # This was the best on validation.
  backbone: {kind: dapo}
  supervision: {kind: tsrl, delta: 0.5, anneal_steps: 50}
  credit: {kind: triage}
  skills: {kind: none}
  retention: {kind: live}
stages: [{env: alfworld}, {env: webshop}, {env: scienceworld}]
# Empty, so that the model's defaults hold. They are listed so that DVC notices when you fill one.
engines: {}
prompt: {}
train: {}
envs: {}
evaluation: {}
checks: {}
