"""From a table to a published version. The only package that imports TensorFlow, and only when it trains."""
