"""The combining formula, on scores that a test gives by hand."""

import numpy as np

from hmr_common.margin import max_model
from hmr_common.model.formula import Offers, class_numbers
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Rows


def site_scores(models, schema, in_combination, own_base):
    """What a site.hmr makes of one row, from each party's scores in model.hmr and those of the site's own base."""
    formula = Scorer(Rows({"numbers": np.zeros((1, 1))}), schema, {}, None)
    formula.in_combination = lambda _: Offers(in_combination, [class_numbers(schema, m.manifest) for m in models])
    formula.ungated = lambda _: own_base
    return max_model(*formula.offers(models)).scores[0]
