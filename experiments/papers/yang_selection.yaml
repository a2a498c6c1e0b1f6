# Yang et al. 2020's model selection: a grid scored on 5 folds, then a refit on all the rows.
# Copy this file beside the n2c2 files. `taskpick reproduce yang` uses the settings they chose.
target:
  path: clinicalSTS2019.train.txt
  kind: similarity
  text: [0, 1]
  label: 2
  test: {path: clinicalSTS2019.test.txt, label_file: clinicalSTS2019.test.gs.sim.txt}
  preprocess: yang
  folds: 5
sources:
  stsb: {use: stsb, split: [train, dev], required: true}
encoders:
  - {name: FacebookAI/roberta-large, refit: true}
training: {source_epochs: 3, source_batch_size: 4, source_learning_rate: 1.0e-5, max_length: 160}
ranges:
  batch_size: [4, 8, 16]
  epochs: [3, 4, 5]
  learning_rate: [1.0e-5]   # The only one that the paper names. Each further one is 9 more trials.
search: {strategy: exhaustive, trials: 9, confirm: 0, prune: false, seed: 42}
ensemble: {trials: 0, keep: 1}
