"""The `mxnet` importer: a symbol file and its .params, read without MXNet."""
