"""One model against labels: `eval`, `calibrate` and `fit`."""
