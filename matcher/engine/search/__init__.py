"""Find every way in which each rule matches. `find.py` is the place to start.

Reading a graph:    operands, settings, equations, terms, guards, forms; float_view and float_forms
Compiling rules:    compiler, flattening, calls, automaton
Searching a value:  state, matchers, algebra, repetition, memo; then completion, conditions and joining
Not searching:      profiles, replay
"""
