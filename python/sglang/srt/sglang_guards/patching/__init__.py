"""What a patch is, how it edits SGLang's source, and how the edit reaches a running process."""
