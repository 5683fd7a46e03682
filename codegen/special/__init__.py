"""Special functions, as formulas on nodes.

A formula with several ranges gives each one only arguments from its own range, so that the unselected ones
add no NaN to derivatives of any order.
"""
