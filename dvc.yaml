# `ratchet dvc write` makes this file from params.yaml. It keeps any stages of your own, though not comments.
stages:
  demonstrations-alfworld:
    cmd: ratchet dvc step demonstrations-alfworld
    deps:
    - data/raw
    params:
    - model.name
    - envs
    outs:
    - outputs/demonstrations/alfworld/demonstrations.jsonl
    - outputs/demonstrations/alfworld/own-files.json
  demonstrations-webshop:
    cmd: ratchet dvc step demonstrations-webshop
    deps:
    - data/raw
    params:
    - model.name
    - envs
    outs:
    - outputs/demonstrations/webshop/demonstrations.jsonl
    - outputs/demonstrations/webshop/own-files.json
  demonstrations-scienceworld:
    cmd: ratchet dvc step demonstrations-scienceworld
    deps:
    - data/raw
    params:
    - model.name
    - envs
    outs:
    - outputs/demonstrations/scienceworld/demonstrations.jsonl
    - outputs/demonstrations/scienceworld/own-files.json
  check:
    cmd: ratchet dvc step check
    deps:
    - data/raw
    - outputs/demonstrations/alfworld/demonstrations.jsonl
    - outputs/demonstrations/webshop/demonstrations.jsonl
    - outputs/demonstrations/scienceworld/demonstrations.jsonl
    params:
    - model.name
    - envs
    - checks
    - pocket_method.skills
    outs:
    - outputs/checks/checks.json
    - outputs/checks/own-files.json
  base:
    cmd: ratchet dvc step base
    deps:
    - data/raw
    - outputs/checks/checks.json
    - outputs/demonstrations/alfworld/demonstrations.jsonl
    - outputs/demonstrations/scienceworld/demonstrations.jsonl
    - outputs/demonstrations/webshop/demonstrations.jsonl
    params:
    - seed
    - model
    - engines
    - prompt
    - envs
    outs:
    - outputs/agents/base
  train-alfworld:
    cmd: ratchet dvc step train-alfworld
    deps:
    - data/raw
    - outputs/checks/checks.json
    - outputs/agents/base
    - outputs/demonstrations/alfworld/demonstrations.jsonl
    params:
    - seed
    - model
    - engines
    - prompt
    - envs
    - method
    - pocket_method
    - train
    - evaluation
    - stages.0
    outs:
    - outputs/agents/alfworld
  train-webshop:
    cmd: ratchet dvc step train-webshop
    deps:
    - data/raw
    - outputs/checks/checks.json
    - outputs/agents/alfworld
    - outputs/demonstrations/webshop/demonstrations.jsonl
    - outputs/demonstrations/alfworld/demonstrations.jsonl
    params:
    - seed
    - model
    - engines
    - prompt
    - envs
    - method
    - pocket_method
    - train
    - evaluation
    - stages.1
    outs:
    - outputs/agents/webshop
  train-scienceworld:
    cmd: ratchet dvc step train-scienceworld
    deps:
    - data/raw
    - outputs/checks/checks.json
    - outputs/agents/webshop
    - outputs/demonstrations/scienceworld/demonstrations.jsonl
    - outputs/demonstrations/alfworld/demonstrations.jsonl
    - outputs/demonstrations/webshop/demonstrations.jsonl
    params:
    - seed
    - model
    - engines
    - prompt
    - envs
    - method
    - pocket_method
    - train
    - evaluation
    - stages.2
    outs:
    - outputs/agents/scienceworld
  report:
    cmd: ratchet dvc step report
    deps:
    - data/raw
    - params.yaml
    - outputs/agents/base
    - outputs/agents/alfworld
    - outputs/agents/webshop
    - outputs/agents/scienceworld
    params: []
    outs:
    - outputs/report/report.html
    - outputs/report/metrics.json
    - outputs/report/retention.csv
    - outputs/report/curves.csv
    - outputs/report/own-files.json
    - outputs/report/run
    metrics:
    - outputs/report/scores.json
plots:
- Retention:
    x: stages_done
    y:
      outputs/report/retention.csv:
      - acc
      - forgetting
- Training:
    x: step
    y:
      outputs/report/curves.csv:
      - success
      - trigger_rate
      - lambda
