_target_: stoker.CsvLogger
