"""Writes the patches as commits on a branch of an SGLang checkout. A serving process never imports this."""
