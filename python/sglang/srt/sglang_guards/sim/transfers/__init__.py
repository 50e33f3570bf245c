"""The KV transfer from a prefill server to a decode server, cut at the library that would carry it."""
