"""The names of SGLang's that our code rests on, and whether a given SGLang still has them."""
