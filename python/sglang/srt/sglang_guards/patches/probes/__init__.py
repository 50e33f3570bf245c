"""One regression test per kind of patch: `probe(*targets)` raises on unpatched SGLang.

`targets` are the edited functions, as `module:name`. A probe imports nothing of this package, so that its
file can stand alone in an SGLang checkout. A serving process never imports one.
"""
