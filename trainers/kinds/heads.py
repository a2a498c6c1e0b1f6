"""Re-exports `taskpick.trainers.heads` until its callers import that."""

from taskpick.trainers.heads import new_head as new_head
