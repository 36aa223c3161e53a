# The TRIAGE paper's ALFWorld set-up. Serve the judge, with thinking on, at this address.
model: {name: Qwen/Qwen2.5-7B-Instruct, microbatch_tokens: 16384}
engines: {prefer_vllm: true}
prompt: {require_reasoning: true}
method:
  backbone: {kind: grpo, std_floor: 0.0}
  supervision: {kind: none}
  credit:
    kind: triage
    # On a server with no reasoning parser, an enforced schema would keep the judge from thinking.
    judge: {kind: llm, url: "http://localhost:8000/v1", model: Qwen/Qwen3-8B, enforce_schema: false}
  retention: {kind: none}
stages: [{env: alfworld}]
registry: {name: ratchet-triage-7b}
