_target_: stoker_folders.Classifier
width: 16
optimizer: {_target_: torch.optim.Adam, lr: 0.01}
