"""The model that the server is started on: its config, depth, tokenizer and processor."""
