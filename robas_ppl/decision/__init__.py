"""From scenarios to a report of decisions, for every verb.

`pipeline.decide` takes a `Problem`: one `from_fit`, one from `samples`, or one whose decision is
among the model's `inputs`. `answer` makes the problem that a call of `decide` asks for.
"""
