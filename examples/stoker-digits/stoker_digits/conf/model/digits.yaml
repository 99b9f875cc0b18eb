_target_: stoker_digits.Classifier
width: 32
optimizer: {_target_: torch.optim.Adam, lr: 0.01}
