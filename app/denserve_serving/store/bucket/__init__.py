"""A store in a bucket, through obstore."""
