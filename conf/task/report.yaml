name: report
_target_: stoker.tasks.report.Report
runs: null # folders of runs, of sweeps or of many runs; by default resume, or else outputs
details: 3 # for how many of the best runs to show the classes and the mistakes
mistakes: 12 # the most to draw for each of those
max_samples: 5000 # evenly spaced ones of a larger split
