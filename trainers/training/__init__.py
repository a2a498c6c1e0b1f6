"""One trial: the multi-task stage, fine-tuning on each fold, and scoring."""
