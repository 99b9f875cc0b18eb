_target_: stoker.models.ucf101.Small
width: 16
dropout: 0.1
optimizer: {_target_: torch.optim.AdamW, lr: 0.003}
scheduler: null # such as {_target_: torch.optim.lr_scheduler.StepLR, step_size: 10}
