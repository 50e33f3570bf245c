"""Runs probes, and the tests that are made of them, against an SGLang and without a server."""
