# What lies under params.yaml for any other model. Batch sizes, rates and limits follow verl-agent's recipe.
method:
  # The rest is TSRL on GRPO with its paper's settings, which the other axes have by themselves.
  retention: {kind: live, anchor: {}}
train: {validate_every: 10}
prompt: {max_prompt_tokens: 7000, recap: true}
lora_defaults:
  # An adapter starts at zero and has few weights, so at the rate of full training it learns nothing.
  train: {learning_rate: 1.0e-4}
envs:
  # As many training tasks as a stage of GRPO draws, since the expert plays each of them first.
  webshop: {train_tasks: 2400}
  scienceworld: {train_tasks: 2400}
  searchqa: {history: 4, train_tasks: 38400}
  deepsearch: {train_tasks: 3200}
stage_defaults:
  webshop:
    train: {minibatch_rows: 64}
  scienceworld:
    train: {minibatch_rows: 64}
  searchqa:
    method:
      backbone: {kl: 0.001, std_floor: 0.1}
      credit: {weight: 0.4}
      skills: {keep: 0.05, busiest: 11, min_exposure: 20, audit: {tasks: 512, pairs: 512}}
    train: {tasks: 256, group_size: 5, minibatch_rows: 512}
  deepsearch:
    method:
      backbone: {kl: 0.001, std_floor: 0.1}
    train: {steps: 100, tasks: 32, minibatch_rows: 512}
