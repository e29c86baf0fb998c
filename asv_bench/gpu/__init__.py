"""The tests on CuPy and the GPU targets, as one command."""
