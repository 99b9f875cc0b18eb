# Only logs/metrics.csv, which is also written with any other logger.
_target_: stoker.CsvLogger
