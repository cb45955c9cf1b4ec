"""The audit of an elementwise op: each partial at many points."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.symbolic.caveat import Caveat

from ..program import Dtype
from ..spec import OpSpec
from ..stabilise import subject_of
from .findings import Audit, Finding
from .implementation import Implementation
from .judge import judge
from .observe import Observed, observe
from .points import Points, settings


def audit_elementwise(
    spec: OpSpec,
    implementation: Implementation,
    result: int,
    dtypes: Sequence[Dtype],
    varied: Sequence[str],
    caveats: Sequence[Caveat] = (),
) -> Audit:
    """Of one result, up to `spec.order`. A miss inside one of `caveats` is no fault."""
    subject = subject_of(spec, spec.results[result])
    points = Points(subject, settings(spec.params, varied))
    by_label: dict[str, dict[str, Observed]] = {}
    for dtype in sorted(dtypes):
        for seen in observe(implementation, subject, result, points.rows[dtype], dtype):
            by_label.setdefault(seen.label, {})[dtype] = seen
    findings: list[Finding] = []
    passed = []
    earlier: dict[object, str] = {}
    for label, observed in by_label.items():
        found = list(judge(observed, points, caveats))
        passed += [label] * all(finding.kind == "declared" for finding in found)
        # A head gradient's gradient repeats a first derivative, and usually its faults too.
        faults = observed[max(observed)].wrt, tuple((f.kind, f.detail) for f in found)
        if found and (twin := earlier.setdefault(faults, label)) != label:
            worst = min(found, key=lambda finding: finding.kind == "declared")
            found = [Finding(worst.kind, label, f"the same as {twin}")]
        findings += found
    return Audit(tuple(findings), tuple(passed), points.count(max(dtypes)), "point")
