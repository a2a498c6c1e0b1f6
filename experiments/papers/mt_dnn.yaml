# A stand-in for MT-DNN's checkpoint (Liu et al. 2019): BERT trained on GLUE's tasks at once.
# The original's answer module and ranking loss are replaced by one linear head a task.
#
#   taskpick run experiments/papers/mt_dnn.yaml --out runs/mt-dnn
#   cp -r runs/mt-dnn/model/members/0/fold0 DATA/mt-dnn
target:
  use: stsb
  validation: {split: dev}
  test: {split: test}
sources:
  cola: {hub: nyu-mll/glue, config: cola, kind: text_class, text: sentence, label: label}
  sst2: {hub: nyu-mll/glue, config: sst2, kind: text_class, text: sentence, label: label}
  mrpc: {hub: nyu-mll/glue, config: mrpc, kind: pair_class, text: [sentence1, sentence2], label: label}
  qqp: {use: qqp}
  mnli: {hub: nyu-mll/glue, config: mnli, kind: pair_class, text: [premise, hypothesis], label: label}
  qnli: {hub: nyu-mll/glue, config: qnli, kind: pair_class, text: [question, sentence], label: label}
  rte: {hub: nyu-mll/glue, config: rte, kind: pair_class, text: [sentence1, sentence2], label: label}
encoders: [google-bert/bert-base-uncased]
training:
  target_in_stage: true   # STS-B is one of the tasks,
  epochs: 0               # and no fine-tuning follows.
  source_epochs: 5
  source_batch_size: 32
  source_learning_rate: 5.0e-5
  optimizer: adamax
  dropout: 0.1
  max_length: 512
pins:
  - {name: mt-dnn, sources: [cola, sst2, mrpc, qqp, mnli, qnli, rte]}
search: {trials: 0}
ensemble: {trials: 0}
