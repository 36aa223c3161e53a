# Search-QA alone. The pocket base imitates a little of it, and nothing else.
model:
  pocket:
    episodes: {alfworld: 0, webshop: 0, scienceworld: 0, searchqa: 400}
stages: [{env: searchqa}]
registry: {name: ratchet-searchqa}
