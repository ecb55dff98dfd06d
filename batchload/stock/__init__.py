"""Recognise the stock code of Gluon, GluonCV and GluonNLP, and look inside its objects.

`known.py` has the table of classes, and `recognise`, which says whether an object runs one's code.
"""
