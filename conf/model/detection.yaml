_target_: stoker.models.detection.Small
head: contrastive # or wsddn
width: 16
nms_iou: 0.4
max_detections: 100 # for each image and class
optimizer: {_target_: torch.optim.AdamW, lr: 0.002}
scheduler: null
