"""Result types, region masks, geometry, the layer registry and errors."""
