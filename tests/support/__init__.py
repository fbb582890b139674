"""What the tests share: running gpuwheel, writing projects and wheels, and serving files on loopback."""
