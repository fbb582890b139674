"""Downloads a CUDA toolkit.

It takes a release and the names of the libraries that are wanted, and gives a `Cuda`. Start with
`toolkit`, which chooses between conda-forge, PyPI and NVIDIA's archives.
"""
