name: bench
_target_: stoker.tasks.bench.Bench
split: train
seconds: 5 # for the warm-up at most, and then for the measurement
