"""gpuwheel.net"""
