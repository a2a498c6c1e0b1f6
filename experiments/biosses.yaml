# Similarity of 100 biomedical sentence pairs (BIOSSES, Sogancioglu et al. 2017), sized for a laptop.
target:
  use: biosses
  test_share: 0.3
  folds: 3
sources:
  stsb: {use: stsb, max_rows: 500}
  sick: {use: sick, max_rows: 500}
  healthver: {use: healthver, max_rows: 500}
  nicta_piboso: {use: nicta_piboso, max_rows: 500}
  bc5cdr_chem: {use: bc5cdr_chem, max_rows: 500}
encoders:
  - {name: google/bert_uncased_L-2_H-128_A-2, mode: cross}
  - {name: sentence-transformers/all-MiniLM-L6-v2, mode: bi}
search: {trials: 16, seed: 0}
