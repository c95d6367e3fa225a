"""OpenCV's DNN module, through its Python package."""
