"""gpuwheel.publish.storage"""
