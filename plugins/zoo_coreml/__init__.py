"""A library that the Core ML importer, exporter and backend share. It is no plugin itself."""
