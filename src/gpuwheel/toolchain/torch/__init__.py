"""gpuwheel.toolchain.torch"""
