"""What a study shows: held-out scores beside baselines, p-values, and corrected maps."""
