# The TRIAGE paper's ALFWorld set-up. Serve the judge, with thinking on, at this address.
model: {name: Qwen/Qwen2.5-7B-Instruct}
method:
  backbone: {kind: grpo, std_floor: 0.0}
  supervision: {kind: none}
  credit:
    kind: triage
    judge: {kind: llm, url: "http://localhost:8000/v1", model: Qwen/Qwen3-8B}
  retention: {kind: none}
stages: [{env: alfworld}]
registry: {name: ratchet-triage-7b}
