# Every file here is synthetic: made-up medication instructions from a seeded generator.
target:
  path: train.csv
  test: {path: test.csv}
sources:
  similar_orders: {path: similar_orders.csv}    # the target's own task, so it should help
  miscoded_orders: {path: miscoded_orders.csv}  # scored backwards, so it should hurt
  same_dose: {path: same_dose.csv, kind: pair_class}
  note_style: {path: note_style.csv, kind: text_class}
  order_parts: {path: order_parts.conll, kind: tagging}
encoders:
  - {name: google/bert_uncased_L-2_H-128_A-2, mode: bi}
search: {trials: 16, seed: 0}
