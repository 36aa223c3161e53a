# What lies under params.yaml when the model is the pocket model. Chosen on validation tasks.
model:
  # So small a model gains little from more, and the simulators need the other cores.
  threads: 1
  pocket:
    episodes: {alfworld: 400, webshop: 400, scienceworld: 60}
prompt: {context: transcript, actions: choice, wording: brief, max_prompt_tokens: 3072, max_reply_tokens: 48}
method:
  backbone: {kl: 0.0, entropy: 0.0}
train: {steps: 50, tasks: 16, group_size: 4, learning_rate: 5.0e-4, schedule: linear, minibatch_rows: 32}
envs:
  alfworld: {max_turns: 30, train_tasks: 2000}
  webshop: {train_tasks: 2000}
  scienceworld:
    tasks: [find-animal, find-living-thing, find-non-living-thing, find-plant]
    max_turns: 8
    train_tasks: 120
    evaluation_tasks: 100
  searchqa: {train_tasks: 2000}
  deepsearch: {max_turns: 6, train_tasks: 2000}
  aime24: {max_reply_tokens: 16, evaluation_samples: 2}
  aime25: {max_reply_tokens: 16, evaluation_samples: 2}
stage_defaults:
  scienceworld:
    train: {steps: 20, tasks: 8}
  searchqa:
    method:
      backbone: {std_floor: 0.1}
      credit: {weight: 0.4}
  deepsearch:
    method:
      backbone: {std_floor: 0.1}
