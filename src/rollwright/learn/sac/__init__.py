"""Soft actor-critic, with demonstrations and take-over. It differs from the paper's in these ways.

- Two normalised critics, at one update a tick, each give a distribution of the return (critics.py).
- Half of a minibatch is demonstrations and the hand's ticks, as in RLPD (batches.py).
- The noise is clipped, not squashed, and is the same in every state (noise.py). With demonstrations it is
  correlated in time (explorer.py).
- The actor imitates the hand and its own successes (replay.py says which ticks count), and meanwhile drops
  the inputs that it can do without (selection.py).
- A trained policy or a correction follows the critics only after their first updates (optimization.py).
"""
