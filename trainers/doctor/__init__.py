"""Checks that this machine trains correctly, and how fast.

The checks use random weights and made-up text, so they need no network. Importing this package
does not import torch, so a driver can read a worker's report.
"""

from taskpick.trainers.doctor.report import Card, Check, Report

__all__ = ["Card", "Check", "Report", "examine"]


def examine(device: str) -> Report:
    """Run every check on `device`. None of them raises.

    They change the process's limit on GPU memory, so run them where no trial is running.
    """
    from taskpick.trainers.doctor.checks import run_checks

    return run_checks(device)
