"""Field of view detection, resampling and illumination normalization."""
