"""Re-exports `taskpick.trainers.heads` until its callers import that."""

from taskpick.trainers.heads import Head as Head
from taskpick.trainers.heads import Targets as Targets
