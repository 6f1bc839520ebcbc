"""Fronts that look at the model itself: doctor, bench and explain."""
