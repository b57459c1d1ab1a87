from nearproof.index.plans import CurvePoint, EffortCurve, Plan


def test_efforts_between_two_points_differ_also_where_refining_sets_in():
    plain = Plan(4, 6, 0.1, 0.0, 90, refine=False, rerank_margin=0.0, exact=False)
    refined = Plan(4, 6, 0.1, 0.04, 90, refine=True, rerank_margin=0.0, exact=False)
    curve = EffortCurve(30, (CurvePoint(4, 0.35, plain), CurvePoint(8, 0.49, refined)))
    plans = [curve.plan(effort, 30) for effort in (4, 5, 6, 8)]
    assert [(plan.refine, round(plan.margin, 9)) for plan in plans] == [
        (False, 0),
        (True, 0.01),
        (True, 0.02),
        (True, 0.04),
    ]
