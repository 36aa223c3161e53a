# The pocket model through ALFWorld's six types of task, one after another, and then the other two environments.
method:
  backbone: {kind: grpo}
  credit: {kind: outcome}
train: {steps: 15, tasks: 8, learning_rate: 1.0e-3}
envs:
  place: &type {use: alfworld, task_types: [pick_and_place_simple], max_turns: 30, train_tasks: 120, evaluation_samples: 3}
  two: {<<: *type, task_types: [pick_two_obj_and_place]}
  look: {<<: *type, task_types: [look_at_obj_in_light]}
  clean: {<<: *type, task_types: [pick_clean_then_place_in_recep]}
  heat: {<<: *type, task_types: [pick_heat_then_place_in_recep]}
  cool: {<<: *type, task_types: [pick_cool_then_place_in_recep]}
  scienceworld: {evaluation_tasks: 40}
stages:
  - {env: place}
  - {env: two}
  - {env: look}
  - {env: clean}
  - {env: heat}
  - {env: cool}
  - {env: webshop, train: {steps: 30, tasks: 16}}
  - {env: scienceworld, train: {steps: 8}}
