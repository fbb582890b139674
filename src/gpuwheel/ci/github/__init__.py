"""gpuwheel.ci.github"""
