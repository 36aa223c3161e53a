# What lies under params.yaml for any other model. With the settings' own defaults, it is verl-agent's recipe.
method:
  supervision: {kind: tsrl}
train: {validate_every: 10}
prompt: {max_prompt_tokens: 7000}
envs:
  searchqa: {history: 4}
stage_defaults:
  webshop:
    train: {minibatch_rows: 64}
  scienceworld:
    train: {minibatch_rows: 64}
  searchqa:
    method:
      backbone: {kl: 0.001, std_floor: 0.1}
    train: {tasks: 256, group_size: 5, minibatch_rows: 512}
  deepsearch:
    method:
      backbone: {kl: 0.001, std_floor: 0.1}
    train: {steps: 100, tasks: 32, minibatch_rows: 512}
