"""gpuwheel.compiler.scheduler"""
