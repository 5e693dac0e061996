"""One module for each export format; see `funduscope.exporters.Exporter`."""
