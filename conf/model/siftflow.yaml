_target_: stoker.models.siftflow.Small
width: 16
class_balance: 0 # P weighs each class by its frequency to the power -P; complement, by 1 - its frequency
optimizer: {_target_: torch.optim.AdamW, lr: 0.01}
scheduler: null
