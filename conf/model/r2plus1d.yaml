_target_: stoker.models.ucf101.R2Plus1D
depth: 18 # or 34
weights: kinetics400 # from torchvision, for depth 18; or a state dict's file; or null
optimizer: {_target_: torch.optim.SGD, lr: 1.0e-4, momentum: 0.9}
scheduler: null
