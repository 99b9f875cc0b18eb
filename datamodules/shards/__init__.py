"""Images and videos as large sets are shipped: in WebDataset tars, or in a Hugging Face data set's parquet files."""
