"""Quality, measurements and screening, on top of any method's findings."""
