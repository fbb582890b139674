"""gpuwheel.compiler.drivers"""
