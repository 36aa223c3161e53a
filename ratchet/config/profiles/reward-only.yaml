# GRPO with no supervision on ALFWorld. Reward alone wants a lower rate and more steps than TSRL does.
model:
  pocket:
    episodes: {webshop: 0, scienceworld: 0}
method:
  backbone: {kind: grpo}
  supervision: {kind: none}
  credit: {kind: outcome}
train: {steps: 240, learning_rate: 2.0e-4, minibatch_rows: 64}
envs:
  alfworld: {evaluation_samples: 3}
stages: [{env: alfworld}]
registry: {name: ratchet-reward-only}
