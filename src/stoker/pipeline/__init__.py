"""What a sample and a step are, and the pipeline that runs steps."""
