name: predict
_target_: stoker.tasks.evaluate.Predict
split: test # or val
