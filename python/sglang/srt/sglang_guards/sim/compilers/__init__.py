"""One adapter for each way in which SGLang compiles a kernel."""
