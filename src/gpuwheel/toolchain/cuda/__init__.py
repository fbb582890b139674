"""gpuwheel.toolchain.cuda"""
