_target_: stoker.models.sequential.LSTM
steps: last # or every
hidden_size: 64
layers: 1
dropout: 0.1
class_balance: 0 # P weighs each class by its frequency to the power -P; complement, by 1 - its frequency
optimizer: {_target_: torch.optim.Adam, lr: 0.005}
scheduler: null # such as {_target_: torch.optim.lr_scheduler.StepLR, step_size: 10}
