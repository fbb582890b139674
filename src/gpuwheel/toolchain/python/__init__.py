"""gpuwheel.toolchain.python"""
