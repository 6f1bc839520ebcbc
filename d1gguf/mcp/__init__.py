"""The Model Context Protocol front: the model as an assistant's tools, over stdio."""
