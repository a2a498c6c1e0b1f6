# Where each file or folder that users must bring comes from.
- names: [clinicalSTS2019.train.txt, clinicalSTS2019.test.txt, clinicalSTS2019.test.gs.sim.txt]
  advice: >-
    The n2c2/OHNLP 2019 ClinicalSTS pairs. Ask the organisers for a data use agreement at
    https://n2c2.dbmi.hms.harvard.edu
- names: [mli_train_v1.jsonl, mli_dev_v1.jsonl, mli_test_v1.jsonl]
  advice: MedNLI. Apply at https://physionet.org/content/mednli/
- names: [topic.tsv]
  advice: >-
    Topic, which was not released. Make your own with `taskpick label topics`, from notes such as
    MIMIC-III's. Apply for those at https://physionet.org/content/mimiciii/
- names: [medner.conll]
  advice: >-
    MedNER, which was not released. Make it with `taskpick label medications --max-notes 1000`
    from MIMIC-III's notes. Apply for those at https://physionet.org/content/mimiciii/
- names: [mt-dnn]
  advice: >-
    A model folder. The checkpoint is no longer on a hub; experiments/papers/mt_dnn.yaml in
    taskpick's source trains one on GLUE.
- names: [bert-mimic, xlnet-mimic, roberta-mimic]
  advice: >-
    Model folders. The checkpoints are no longer on a hub; `taskpick adapt` makes them from
    MIMIC-III's notes. Apply for those at https://physionet.org/content/mimiciii/
