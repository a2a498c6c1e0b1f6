"""Reads data sets as users have them.

`formats` turns a file into a `Table` of cells. `header` and `reshape` leave one example in each
row, `columns` chooses the texts and the label, and `read` (to train) or `inputs` (to predict)
collects them.
"""
