"""Everything that reaches the network, except git and conda.

It takes addresses and requirements, and gives files, pages and pins, or an error with a fix.
Start with `network.py`, which holds offline mode. `uv.py` asks package indexes, `http.py`
downloads, `web.py` calls APIs that need a token, and `s3.py` opens buckets.
"""
