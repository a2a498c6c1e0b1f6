# Yang et al. 2020, JMIR Medical Informatics 8(11):e19735. docs/papers.md lists the assumptions.
title: Yang et al. 2020
refit: true

encoders:
  bert-base: google-bert/bert-base-uncased
  bert-mimic: null
  bert-large: google-bert/bert-large-uncased
  xlnet-base: xlnet/xlnet-base-cased
  xlnet-mimic: null
  xlnet-large: xlnet/xlnet-large-cased
  roberta-base: FacebookAI/roberta-base
  roberta-mimic: null
  roberta-large: FacebookAI/roberta-large

spec:
  target:
    path: clinicalSTS2019.train.txt
    kind: similarity
    text: [0, 1]
    label: 2
    group_by_sentence: false  # The paper split at random by pair.
    test: {path: clinicalSTS2019.test.txt, label_file: clinicalSTS2019.test.gs.sim.txt}
    preprocess: yang
    folds: 2   # The fewest. They give a validation score; the test score is the refit's.
  sources:
    stsb: {use: stsb, split: [train, dev]}
  training:
    learning_rate: 1.0e-5
    source_learning_rate: 1.0e-5
    # From the authors' released code, as is the seed.
    optimizer: adamw
    warmup: 0.1
    max_length: 160
  search: {seed: 42}

# Table 2's epochs and batch size. That phase 1 had the same ones is assumed.
members:
  bert-base:
    encoder: bert-base
    sources: [stsb]
    training: &4x8 {epochs: 4, batch_size: 8, source_epochs: 4, source_batch_size: 8}
  bert-mimic:
    encoder: bert-mimic
    sources: [stsb]
    training: &3x8 {epochs: 3, batch_size: 8, source_epochs: 3, source_batch_size: 8}
  bert-large: {encoder: bert-large, sources: [stsb], training: *3x8}
  xlnet-base:
    encoder: xlnet-base
    sources: [stsb]
    training: &3x4 {epochs: 3, batch_size: 4, source_epochs: 3, source_batch_size: 4}
  xlnet-mimic: {encoder: xlnet-mimic, sources: [stsb], training: *3x4}
  xlnet-large:
    encoder: xlnet-large
    sources: [stsb]
    training: &4x4 {epochs: 4, batch_size: 4, source_epochs: 4, source_batch_size: 4}
  roberta-base: {encoder: roberta-base, sources: [stsb], training: *3x4}
  roberta-mimic: {encoder: roberta-mimic, sources: [stsb], training: *3x4}
  roberta-large: {encoder: roberta-large, sources: [stsb], training: *3x4}
  bert+xlnet: &fused {encoder: bert-large, fuse: [xlnet-large], sources: [stsb], training: *4x8}
  bert+roberta: {encoder: bert-large, fuse: [roberta-large], sources: [stsb], training: *3x4}
  roberta+xlnet: {encoder: roberta-large, fuse: [xlnet-large], sources: [stsb], training: *4x4}
  bert+xlnet+roberta:
    encoder: bert-large
    fuse: [xlnet-large, roberta-large]
    sources: [stsb]
    training: {epochs: 3, batch_size: 2, source_epochs: 3, source_batch_size: 2}
  bert-large-alone: {encoder: bert-large, training: *3x8}
  xlnet-large-alone: {encoder: xlnet-large, training: *4x4}
  roberta-large-alone: {encoder: roberta-large, training: *3x4}
  bert+xlnet-mean: {<<: *fused, fusion: mean}
  bert+xlnet-max: {<<: *fused, fusion: max}
  bert+xlnet-conv: {<<: *fused, fusion: conv}

rows:
  table3/bert-base: {members: [bert-base], published: {test: 0.8615}}
  table3/bert-mimic: {members: [bert-mimic], published: {test: 0.8521}}
  table3/bert-large: {members: [bert-large], published: {test: 0.8549}, about: a submission}
  table3/xlnet-base: {members: [xlnet-base], published: {test: 0.8470}}
  table3/xlnet-mimic: {members: [xlnet-mimic], published: {test: 0.8286}}
  table3/xlnet-large: {members: [xlnet-large], published: {test: 0.8864}, about: a submission}
  table3/roberta-base: {members: [roberta-base], published: {test: 0.8778}}
  table3/roberta-mimic: {members: [roberta-mimic], published: {test: 0.8705}}
  table3/roberta-large: {members: [roberta-large], published: {test: 0.9065}}
  table3/bert+xlnet: {members: [bert+xlnet], published: {test: 0.8764}, about: a submission}
  table3/bert+roberta: {members: [bert+roberta], published: {test: 0.8914}}
  table3/roberta+xlnet: {members: [roberta+xlnet], published: {test: 0.8854}}
  table3/bert+xlnet+roberta: {members: [bert+xlnet+roberta], published: {test: 0.8452}}

  no-phase1/bert-large: {members: [bert-large-alone], published: {test: 0.8413}}
  no-phase1/xlnet-large: {members: [xlnet-large-alone], published: {test: 0.8626}}
  no-phase1/roberta-large: {members: [roberta-large-alone], published: {test: 0.8720}}

  fusion/concat: {members: [bert+xlnet], published: {test: 0.8764}}
  fusion/mean: {members: [bert+xlnet-mean], published: {test: 0.8760}}
  fusion/max: {members: [bert+xlnet-max], published: {test: 0.8799}}
  fusion/conv: {members: [bert+xlnet-conv], published: {test: 0.8803}}

claims:
  phase 1 helps BERT: {better: table3/bert-large, than: no-phase1/bert-large}
  phase 1 helps XLNet: {better: table3/xlnet-large, than: no-phase1/xlnet-large}
  phase 1 helps RoBERTa: {better: table3/roberta-large, than: no-phase1/roberta-large}
  clinical pretraining hurts BERT: {better: table3/bert-base, than: table3/bert-mimic}
  clinical pretraining hurts XLNet: {better: table3/xlnet-base, than: table3/xlnet-mimic}
  clinical pretraining hurts RoBERTa: {better: table3/roberta-base, than: table3/roberta-mimic}
  XLNet beats concatenation: {better: table3/xlnet-large, than: fusion/concat}
  XLNet beats average pooling: {better: table3/xlnet-large, than: fusion/mean}
  XLNet beats max pooling: {better: table3/xlnet-large, than: fusion/max}
  XLNet beats convolution: {better: table3/xlnet-large, than: fusion/conv}
  concatenation beats BERT: {better: fusion/concat, than: table3/bert-large}

open:
  encoders:
    bert-base: {name: &tiny google/bert_uncased_L-2_H-128_A-2}
    bert-mimic: {name: *tiny, adapt_on: phee}
    bert-large: {name: *tiny}
    xlnet-large: {name: cross-encoder/ms-marco-TinyBERT-L2-v2}
    roberta-large:
      name: sentence-transformers/all-MiniLM-L6-v2
      training: {learning_rate: 1.0e-4, source_learning_rate: 1.0e-4}
  spec:
    target:
      use: ehr_rel
      max_rows: 1900
      test: {rows: 1400}
      preprocess: yang
      folds: 2
      group_by_sentence: false
    sources:
      stsb: {use: stsb, split: [train, dev], max_rows: 1000}
    training:
      max_length: 64
      learning_rate: 3.0e-4
      source_learning_rate: 3.0e-4
      epochs: 3
      source_epochs: 1
    search: {seed: 42}
