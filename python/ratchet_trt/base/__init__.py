"""What every layer may use. It knows nothing of images, models or reports."""
