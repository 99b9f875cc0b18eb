_target_: stoker.models.visdial.DialogModel
encoder: late_fusion # or memory
decoder: ${dataset.decoder}
history: ${dataset.history}
attention: false # over convolutional maps or regions
embedding_size: 32 # of each word
hidden_size: 64 # of the LSTM
layers: 1 # of the LSTM
dropout: 0.0 # the probability, in training
optimizer: {_target_: torch.optim.Adam, lr: 0.01}
scheduler: null
