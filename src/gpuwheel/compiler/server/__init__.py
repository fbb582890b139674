"""gpuwheel.compiler.server"""
