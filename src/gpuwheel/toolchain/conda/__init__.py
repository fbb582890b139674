"""gpuwheel.toolchain.conda"""
