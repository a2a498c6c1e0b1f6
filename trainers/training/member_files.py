"""Re-exports `taskpick.trainers.member` until its callers import that."""

from taskpick.trainers.member import FoldModel as FoldModel
from taskpick.trainers.member import MemberSettings as MemberSettings
from taskpick.trainers.member import member_files as member_files
