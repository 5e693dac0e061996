"""Training method `isri`. The entry point is `funduscope.methods.isri.learning.learn_model`."""
