"""The admission webhook, which marks, counts and routes GPU pods."""
