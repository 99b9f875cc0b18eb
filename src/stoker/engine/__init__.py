"""The engine: it turns jobs, which name a batch's samples, into batches on the device.

It knows sources, pipelines and jobs. Whatever yields jobs is an order, and a subclass of `Fetcher` can change how a
job's samples are read.
"""
