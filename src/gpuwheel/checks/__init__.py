"""The rules that find what would make a wheel fail for its users.

This package takes a `WheelUnderCheck`, which is a wheel and what is expected of it, and gives a
`Verdict`, which lists the findings. It never runs the wheel's code.

Start at `judge.py`, which lists the modules with rules, and then read `rule.py`. To add a rule,
write one function with `@rule` in one of those modules. The other modules work out facts for them.
"""
