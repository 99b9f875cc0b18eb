name: bench
_target_: stoker.tasks.bench.Bench
split: train # or val, test
seconds: 5 # for the warm-up at most, and then for the measurement; half of it for the profile and each trial
with_model: false # also train, on the loader and on one held batch, to see how long the model waits
tune: false # also try worker counts and modes, and print the best as overrides
