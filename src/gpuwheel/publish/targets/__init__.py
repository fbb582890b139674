"""gpuwheel.publish.targets"""
