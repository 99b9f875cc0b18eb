name: test
_target_: stoker.tasks.evaluate.Test
split: test # or val
