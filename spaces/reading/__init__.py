"""Reads data sets as users have them.

`formats` turns a file into a `Table` of cells, and `refusals` names those that it must not try.
Spans of every format become tags in `spans`. `header` and `reshape` leave one example in each
row, `columns` chooses the texts and the label, `label_column` reads the labels, and `read` (to
train) or `inputs` (to predict) collects them.
"""
