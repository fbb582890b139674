"""The values that every stage passes around, and the facts about versions behind them.

This package imports nothing else of gpuwheel. It reads only the tables in `data/`. Start with
`cell`, which defines one build of the matrix, and then `errors`, `events` and `host`.
"""
