# Chemical names in PubMed abstracts (BC5CDR, Li et al. 2016), from 200 labelled sentences.
target: {use: bc5cdr_chem, max_rows: 1200, test: {rows: 1000}}
sources: auto
encoders: [google/bert_uncased_L-2_H-128_A-2]
