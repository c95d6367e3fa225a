format: 1
models: {}
