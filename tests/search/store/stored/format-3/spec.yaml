target:
  path: /tmp/taskpick-stored/train.csv
  test:
    path: /tmp/taskpick-stored/test.csv
  folds: 2
sources:
  similar:
    path: /tmp/taskpick-stored/similar_orders.csv
    max_rows: 100
  parts:
    path: /tmp/taskpick-stored/order_parts.conll
    max_rows: 50
encoders:
- name: /tmp/taskpick-stored/encoder
  mode: bi
training:
  epochs: 1
  source_steps: 5
ranges: {}
pins: []
search:
  trials: 6
  minutes: null
  stop_early: null
  linear: true
  seed: 0
  strategy: model
  max_sources: null
  together: []
  confirm: 0.25
  prune: true
  screen: auto
  probed: null
  shortlist: 8
ensemble:
  trials: 5
  keep: 2
  keep_gigabytes: 10.0
  max_transformers: null
  combiners:
  - anchored_ridge
  - greedy
  - linear
  - bayesian_ridge
  - ridge
  features:
  - tfidf
  - medication
  - domain
  - phrasal
  drugs: null
  lexicon: null
  wordnet: null
  pins: []
resources:
  cpus: null
  gpus: null
  parallel: 1
  trial_minutes: null
  autoscale: false
tracking:
  uri: null
  experiment: taskpick
  upload_text: false
  storage: null
