name: check
_target_: stoker.tasks.check.Check
repeat_samples: 16 # run twice through each step
seek_videos: 50 # spot-checked in each split
