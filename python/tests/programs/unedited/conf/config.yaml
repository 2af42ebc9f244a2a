defaults:
  - model: small
  - _self_

train:
  batch_size: 2
  steps: 12
  weights: outputs/weights.pt
