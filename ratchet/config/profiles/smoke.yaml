# Every step of the pipeline, at a size that shows that it works and nothing about how well.
model:
  pocket:
    episodes: {alfworld: 64, webshop: 32, scienceworld: 8}
train: {steps: 2, tasks: 2, group_size: 2}
envs:
  alfworld: {train_tasks: 32, evaluation_tasks: 8, max_turns: 15}
  webshop: {train_tasks: 32, evaluation_tasks: 8}
  scienceworld: {train_tasks: 6, evaluation_tasks: 4, simulators: 1}
registry: {name: ratchet-smoke}
