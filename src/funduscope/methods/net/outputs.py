"""Input size and dense outputs of the lesion network."""

from funduscope.core.layers import LESION_KINDS, VESSELS

DIAMETER = 1280  # of the field of view in the network's input, in pixels
OUTPUT_LAYERS = (*LESION_KINDS, VESSELS)
VEIN_OUTPUT = "vein"  # against artery
VERIFIER_OUTPUT = "verifier"
VERIFIER_STRIDE = 8

# Test-time augmentation: a second pass at `TTA_SCALE`, rotated by 180°. Each layer's logits take
# their `TTA_WEIGHTS` fraction from it.
TTA_SCALE = 0.6
TTA_WEIGHTS = (0.1, 0.5, 0.3, 0.6, 0.0)
