name: list
_target_: stoker.tasks.listing.Listing
only: null # datasets, models, transforms or tasks
format: text # or markdown
