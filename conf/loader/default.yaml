batch_size: 32 # for each rank; each data set sets its own
order: shuffle # shuffle, file, replacement, by_length or balanced (by class); for training
last_batch: keep # keep, drop or wrap; for training
num_workers: auto # this rank's share of the CPUs; or a number; 0 fetches nothing ahead
mode: auto # auto, threads or processes
start_method: null # fork, spawn or forkserver; the platform's own by default
on_error: raise # at a bad file; or skip
max_bad_fraction: 0.05 # skip stops when more of a split than this is bad
timeout: 300 # seconds that one step may take on one sample
