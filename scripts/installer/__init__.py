"""What scripts/install.py does. Standard library only."""
