"""Code that patched SGLang functions call while serving."""
