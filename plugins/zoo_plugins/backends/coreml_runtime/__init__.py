"""The backend on Apple's Core ML."""
