name: square
_target_: probes.Square
x: 0
note: ""
