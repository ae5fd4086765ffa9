"""HTTP: routes, and one codec per wire protocol."""
