# What lies under params.yaml for any other model. With the settings' own defaults, it is verl-agent's recipe.
method:
  supervision: {kind: tsrl}
train: {validate_every: 10}
prompt: {max_prompt_tokens: 7000}
stage_defaults:
  webshop:
    train: {minibatch_rows: 64}
  scienceworld:
    train: {minibatch_rows: 64}
