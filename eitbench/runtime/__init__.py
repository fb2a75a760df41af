"""The process and its machine: devices, tensors, resource limits, libraries and user code."""
