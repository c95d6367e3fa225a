"""What the Core ML importer, exporter and backend share."""
