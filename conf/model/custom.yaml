# Any LightningModule. Add its arguments with +model.NAME=VALUE. An argument called info gets the data set's facts.
_target_: pytorch_lightning.LightningModule # replace it by your class, such as mine.Net
_batch_: null # the entries to give it as a tuple, such as [image, label]; by default a batch is a dict
_monitor_: null # the logged name that picks best.ckpt; by default val/loss or val_loss
_monitor_mode_: null # min or max, with _monitor_
