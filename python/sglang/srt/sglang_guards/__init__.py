"""Keeps SGLang's data-parallel attention ranks alive when they have no request."""
