_target_: stoker.models.visdial.DialogModel
encoder: late_fusion # or memory
decoder: ${dataset.decoder}
history: ${dataset.history}
attention: false # over convolutional maps or regions
embedding_size: 32
hidden_size: 64
layers: 1
dropout: 0.0
optimizer: {_target_: torch.optim.Adam, lr: 0.01}
scheduler: null
