name: train
_target_: stoker.tasks.train.Train
# last.ckpt is also written after each epoch, at the last step and on SIGTERM.
checkpoint_every_n_steps: null
checkpoint_every_minutes: 10
accept: [] # encoding or padding: allows steps that differ from evaluation's, or that crop more than the picture has
