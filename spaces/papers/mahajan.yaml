# Mahajan et al. 2020, JMIR Medical Informatics 8(11):e22508. docs/papers.md lists the assumptions.
title: Mahajan et al. 2020

encoders:
  bert: google-bert/bert-base-uncased   # assumed: the paper does not say cased or uncased
  clinicalbert: emilyalsentzer/Bio_ClinicalBERT
  biobert: dmis-lab/biobert-base-cased-v1.1
  mt-dnn: null
  roberta: FacebookAI/roberta-base      # assumed: the paper does not say base or large

spec:
  target:
    path: clinicalSTS2019.train.txt
    kind: similarity
    text: [0, 1]
    label: 2
    group_by_sentence: false  # The paper split at random by pair.
    validation: {rows: 246}
    held_out: {internal: {rows: 164}}
    test: {path: clinicalSTS2019.test.txt, label_file: clinicalSTS2019.test.gs.sim.txt}
  sources:
    stsb: {use: stsb, split: [train, dev, test]}
    rqe: {use: rqe, split: [train, test]}
    mednli:
      path: [mli_train_v1.jsonl, mli_dev_v1.jsonl, mli_test_v1.jsonl]
      kind: pair_class
      text: [sentence1, sentence2]
      label: gold_label
    # The paper made this set from the target's training sentences.
    topic: {path: topic.tsv, kind: text_class, keep_leaks: true}
    medner: {path: medner.conll, kind: tagging}
    qqp: {use: qqp, split: [train, dev]}
  training:
    max_length: 512
    temperature: 1
    # Assumed: the defaults of mt-dnn, which the paper cites.
    optimizer: adamax
    learning_rate: 5.0e-5
    source_learning_rate: 5.0e-5
    warmup: 0.1
    clip: 1.0
    weight_decay: 0
    dropout: 0.1
    epochs: 5
    source_epochs: 5
    batch_size: 8
    source_batch_size: 8
  search: {seed: 0}   # assumed

members:
  bert: {encoder: bert}
  clinicalbert: {encoder: clinicalbert}
  iteration1: {encoder: clinicalbert, sources: [stsb]}
  iteration2: {encoder: clinicalbert, sources: [stsb, rqe, mednli]}
  iteration3: {encoder: clinicalbert, sources: [stsb, rqe, mednli, topic]}
  iit: {encoder: clinicalbert, sources: [stsb, rqe, mednli, topic, medner]}
  iteration5: {encoder: clinicalbert, sources: [stsb, rqe, mednli, topic, medner, qqp]}
  biobert: {encoder: biobert}
  mt-dnn: {encoder: mt-dnn}
  roberta: {encoder: roberta}

rows:
  table4/baseline1: {members: [bert], published: {internal: 0.834}}
  table4/baseline2: {members: [clinicalbert], published: {internal: 0.848}}
  table4/iteration1: {members: [iteration1], published: {internal: 0.852}}
  table4/iteration2: {members: [iteration2], published: {internal: 0.862}}
  table4/iteration3: {members: [iteration3], published: {internal: 0.866}}
  table4/iteration4: {members: [iit], published: {internal: 0.870}}
  table4/iteration5: {members: [iteration5], published: {internal: 0.856}}

  table5/1: {members: [iit], published: {internal: 0.8711}}
  table5/2: {members: [biobert], published: {internal: 0.8707}}
  table5/3: {members: [mt-dnn], published: {internal: 0.8685}}
  table5/4: {members: [roberta], published: {internal: 0.8578}}
  table5/5: {members: [iit, biobert], published: {internal: 0.8754}}
  table5/6: {members: [biobert, mt-dnn], published: {internal: 0.8780}}
  table5/7: {members: [mt-dnn, roberta], published: {internal: 0.8722}}
  table5/8: {members: [iit, roberta], published: {internal: 0.8741}}
  table5/9: {members: [iit, mt-dnn], published: {internal: 0.8796}}
  table5/10: {members: [biobert, roberta], published: {internal: 0.8720}}
  table5/11: {members: &three [iit, biobert, mt-dnn], published: {internal: 0.8809}}
  table5/12: {members: [biobert, mt-dnn, roberta], published: {internal: 0.8769}}
  table5/13: {members: [iit, mt-dnn, roberta], published: {internal: 0.8787}}
  table5/14: {members: [iit, biobert, roberta], published: {internal: 0.8764}}
  table5/15: {members: [iit, biobert, mt-dnn, roberta], published: {internal: 0.8795}}

  table6/models/mean:
    about: submission 1
    members: *three
    published: {internal: 0.8809, test: 0.9006}
  table6/models/linear:
    members: *three
    combiner: linear
    published: {internal: 0.8796, test: 0.8978}
  table6/models/bayesian:
    members: *three
    combiner: bayesian_ridge
    published: {internal: 0.8795, test: 0.8978}
  table6/models/ridge:
    members: *three
    combiner: ridge
    published: {internal: 0.8796, test: 0.8978}
  table6/medication/linear:
    about: submission 2
    members: *three
    features: [medication]
    combiner: linear
    published: {internal: 0.8841, test: 0.9010}
  table6/medication/bayesian:
    members: *three
    features: [medication]
    combiner: bayesian_ridge
    published: {internal: 0.8832, test: 0.8997}
  table6/medication/ridge:
    members: *three
    features: [medication]
    combiner: ridge
    published: {internal: 0.8831, test: 0.8975}
  table6/all/linear:
    members: *three
    features: &all [medication, domain, phrasal]
    combiner: linear
    published: {internal: 0.8733, test: 0.8861}
  table6/all/bayesian:
    members: *three
    features: *all
    combiner: bayesian_ridge
    published: {internal: 0.8741, test: 0.8920}
  table6/all/ridge:
    about: submission 3
    members: *three
    features: *all
    combiner: ridge
    published: {internal: 0.8799, test: 0.8875}

  later:
    about: chosen after the test labels were released
    members: [iit, mt-dnn, roberta]
    published: {test: 0.9025}

claims:
  clinical pretraining helps: {better: table4/baseline2, than: table4/baseline1, set: internal}
  STS-B helps: {better: table4/iteration1, than: table4/baseline2, set: internal}
  RQE and MedNLI help: {better: table4/iteration2, than: table4/iteration1, set: internal}
  Topic helps: {better: table4/iteration3, than: table4/iteration2, set: internal}
  MedNER helps: {better: table4/iteration4, than: table4/iteration3, set: internal}
  five sources beat none: {better: table4/iteration4, than: table4/baseline2, set: internal}
  QQP hurts: {better: table4/iteration4, than: table4/iteration5, set: internal}
  three models beat one: {better: table5/11, than: table5/1, set: internal}
  three models beat four: {better: table5/11, than: table5/15, set: internal}
  the mean beats regression: {better: table6/models/mean, than: table6/models/linear, set: test}
  medication features help: {better: table6/medication/linear, than: table6/models/linear, set: test}
  the other features hurt: {better: table6/medication/linear, than: table6/all/linear, set: test}

open:
  encoders:
    bert: {name: &tiny google/bert_uncased_L-2_H-128_A-2}
    clinicalbert: {name: *tiny, adapt_on: phee}
    biobert: {name: *tiny, adapt_on: nicta_piboso}
    mt-dnn: {name: cross-encoder/ms-marco-TinyBERT-L2-v2}
    roberta: {name: sentence-transformers/all-MiniLM-L6-v2, training: {learning_rate: 1.0e-4}}
  spec:
    # The paper's training and validation sizes. The other rows narrow the intervals.
    target:
      use: ehr_rel
      group_by_sentence: false
      validation: {rows: 246}
      held_out: {internal: {rows: 1076}}
      test: {rows: 1076}
    sources:
      stsb: {use: stsb, max_rows: 600}
      rqe: {use: rqe, max_rows: 600}
      mednli: {use: healthver, max_rows: 600}
      topic: {use: nicta_piboso, max_rows: 600}
      medner: {use: phee, max_rows: 600}
      qqp: {use: qqp_sample, max_rows: 600}
    training:
      max_length: 64
      temperature: 1
      learning_rate: 3.0e-4
      source_learning_rate: 3.0e-4
      epochs: 3
      source_epochs: 1
    search: {seed: 0}
