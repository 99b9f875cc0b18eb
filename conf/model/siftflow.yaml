_target_: stoker.models.siftflow.Small
width: 16
class_balance: 0 # 1 weighs each class by 1 / its frequency
optimizer: {_target_: torch.optim.AdamW, lr: 0.01}
scheduler: null
