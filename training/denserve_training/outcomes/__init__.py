"""What really happened: joins outcomes to the prediction log, and scores the answers that were given."""
