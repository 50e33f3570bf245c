"""Starts an SGLang server, drives its ranks through being idle, and reports on each."""
