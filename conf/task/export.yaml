name: export
_target_: stoker.tasks.export.Export
onnx: false # true also writes model.onnx, and needs the onnx extra
