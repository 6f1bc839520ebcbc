"""Every edit of a pass on the CPU, made through llama.cpp's graph callback."""
