"""gpuwheel.compiler.cache"""
