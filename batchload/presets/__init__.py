"""GluonCV's presets, each as a recipe of our operations for a whole batch.

`catalogue.py` lists and recognises them, and `step.py` runs a recipe. GluonCV is imported only once
one of its objects has been met.
"""
