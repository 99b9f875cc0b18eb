# The sizes and the optimiser of Das et al.
defaults:
  - visdial
  - _self_

embedding_size: 300
hidden_size: 512
layers: 2
dropout: 0.5
optimizer: {lr: 0.001}
scheduler: # by 0.9997592083 a step, down to 5e-5
  _target_: stoker.models.visdial.decay_to_floor
  factor: 0.9997592083
  floor: 5.0e-5
  interval: step
