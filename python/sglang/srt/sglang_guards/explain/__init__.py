"""`sglang-guards explain`: a log in, and a known fault out."""
