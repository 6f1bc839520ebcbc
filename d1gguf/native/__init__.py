"""The only importer of llama_cpp and ctypes. Every call that could abort is guarded here."""
