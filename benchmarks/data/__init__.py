"""The files that the workloads read: a user's, or generated ones. What is made is kept for the next run."""
