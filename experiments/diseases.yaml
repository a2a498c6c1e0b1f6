# Disease names in PubMed abstracts (NCBI disease corpus, Doğan et al. 2014), from 200 sentences.
target: {use: ncbi_disease, max_rows: 700, test: {rows: 500}}
search: {minutes: 20}
