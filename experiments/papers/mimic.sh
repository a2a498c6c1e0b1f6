#!/bin/sh
# Makes what the papers derived from MIMIC-III's notes: mimic.sh NOTEEVENTS.csv DATA
# The papers do not give the settings of this pretraining, so one pass at the defaults is assumed.
set -eu
notes=$1
data=$2

adapt() {
    [ -d "$data/$2" ] || taskpick adapt "$1" "$notes" --text TEXT --batch-size 64 --out "$data/$2"
}

[ -f "$data/medner.conll" ] ||
    taskpick label medications "$notes" --text TEXT --max-notes 1000 --out "$data/medner.conll"
adapt google-bert/bert-base-uncased bert-mimic
adapt xlnet/xlnet-base-cased xlnet-mimic
adapt FacebookAI/roberta-base roberta-mimic
