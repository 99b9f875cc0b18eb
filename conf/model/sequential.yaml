_target_: stoker.models.sequential.LSTM
steps: last # learn from and score each sequence's last frame; or every
hidden_size: 64 # of the LSTM
layers: 1 # of the LSTM
dropout: 0.1 # the probability, in training
class_balance: 0 # P weighs each class by its frequency to the power -P; complement, by 1 - its frequency
allow_unseen_labels: false # true counts a label that training never saw as wrong; false stops
optimizer: {_target_: torch.optim.Adam, lr: 0.005}
scheduler: null # such as {_target_: torch.optim.lr_scheduler.StepLR, step_size: 10}
