# A profile for colour_doors.py, which the pocket model learns in seconds.
model:
  pocket:
    episodes: {alfworld: 0, webshop: 0, scienceworld: 0, "colour_doors:ColourDoors": 8}
    width: 32
train: {steps: 12, tasks: 4, learning_rate: 2.0e-3}
envs:
  "colour_doors:ColourDoors": {max_turns: 3}
stages: [{env: "colour_doors:ColourDoors", name: doors}]
registry: {name: doors}
