"""The service: the model store, the prediction path and the HTTP API."""
