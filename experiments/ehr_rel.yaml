# Relatedness of clinical term pairs (EHR-RelB, Schulz et al. 2020), sized for a laptop.
target:
  use: ehr_rel
  max_rows: 1500
  test_share: 0.8   # leaves 300 training pairs
  folds: 3
sources:
  stsb: {use: stsb, max_rows: 500}
  sick: {use: sick, max_rows: 500}
  rqe: {use: rqe, max_rows: 500}
  mqp: {use: mqp, max_rows: 500}
  healthver: {use: healthver, max_rows: 500}
  qqp_sample: {use: qqp_sample, max_rows: 500}
  nicta_piboso: {use: nicta_piboso, max_rows: 500}
  phee: {use: phee, max_rows: 500}
encoders:
  - {name: google/bert_uncased_L-2_H-128_A-2, mode: cross}
  - {name: sentence-transformers/all-MiniLM-L6-v2, mode: bi}
search: {trials: 24, seed: 0}
