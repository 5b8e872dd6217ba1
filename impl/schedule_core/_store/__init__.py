"""The store: the rules, and the SQL that both databases share.

`rules` has every transition of a row. The modules named after verbs are functions of a `Transaction`, which find the
rows, apply the rules and save the result. A `Store` runs those, and a `Client` is one worker's way in.
"""
