"""Importing this makes a seed fix Hypothesis's inputs.

Hypothesis also draws the constants that it finds in the project's imported modules, and which those are
depends on the tests that a worker has run before.
"""

from hypothesis.internal.conjecture import providers

assert callable(providers._get_local_constants)
providers._get_local_constants = providers.Constants
