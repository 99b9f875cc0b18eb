_target_: stoker.models.detection.Small
head: contrastive # or wsddn
width: 16 # channels of the small network
nms_iou: 0.4 # a box is dropped if it overlaps a better one by more than this
max_detections: 100 # for each image and class
optimizer: {_target_: torch.optim.AdamW, lr: 0.002}
scheduler: null
