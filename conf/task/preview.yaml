name: preview
_target_: stoker.tasks.preview.Preview
split: train # val or test
epoch: null # whose order and augmentation are shown; 0 when unset
step: null # draw this batch of the epoch, counted from 0, on every rank
global_step: null # or the batches of this step, as logs/metrics.csv counts it
samples: null # or these samples, by number, such as [3,17]; with a step, only these of its batch
count: null # the most samples to draw; 8, or all of a step's, or 1 with each_step
each_step: false # draw the sample as read, and again after each step
