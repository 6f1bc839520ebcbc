"""The same questions over a whole file, resumably."""
