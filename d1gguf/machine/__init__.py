"""What this machine has. It imports nothing else of d1gguf."""
