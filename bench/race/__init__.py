"""Races spmill against its peers, in turns, on the same inputs and threads. See docs/performance.md."""
