# Deep Search alone, over the local corpus unless envs.deepsearch.endpoint is set.
# The pocket base imitates a little of it, and nothing else.
model:
  pocket:
    episodes: {alfworld: 0, webshop: 0, scienceworld: 0, deepsearch: 400}
stages: [{env: deepsearch}]
registry: {name: ratchet-deepsearch}
