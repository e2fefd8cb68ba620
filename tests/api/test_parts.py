"""Durations, sizes, selectors, names, expressions and snapshot classes."""

import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api import duration, names
from deletionguard.api.base import Selector
from deletionguard.api.gates import Gate
from deletionguard.api.storage import to_bytes
from deletionguard.cache import expressions, messages
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.guards.snapshot_class import UnfitClass, class_for
from deletionguard.saves import claims


@pytest.mark.parametrize(
    ("text", "seconds"), [("0s", 0), ("90s", 90), ("1h30m", 5400), ("30d", 2592000), ("1s1d", 86401)]
)
def test_a_duration_is_the_sum_of_its_parts(text, seconds):
    assert duration.parse(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "1", "h", "1.5h", "-1h", "1w", "1h ", "1h\n", "1H", "\u0661h", "9999999s"]
)
def test_what_is_no_duration_is_named_in_the_error(text):
    with pytest.raises(ValueError, match=re.escape(repr(text))):
        duration.parse(text)


@given(st.text("0123456789smhd. -", max_size=30) | st.text() | st.from_regex(duration.PATTERN))
def test_any_text_is_a_duration_of_at_most_a_century_or_a_value_error(text):
    try:
        span = duration.parse(text)
    except ValueError:
        assert not re.fullmatch(duration.PATTERN, text)
    else:
        assert timedelta(0) <= duration.parse(duration.brief(span)) <= span <= timedelta(days=36500)


@pytest.mark.parametrize(
    ("text", "size"), [("1Gi", 2**30), ("1G", 10**9), ("1.5Ki", 1536), ("1e3", 1000), ("2000m", 2), (None, 0)]
)
def test_sizes(text, size):
    assert to_bytes(text) == size


@pytest.mark.parametrize(
    ("operator", "values", "matched"),
    [("In", ["a"], "a"), ("NotIn", ["a"], "b-"), ("Exists", None, "ab"), ("DoesNotExist", None, "-")],
)
def test_selectors_mean_what_they_do_in_kubernetes(operator, values, matched):
    selector = Selector.model_validate(
        {"matchExpressions": [{"key": "k", "operator": operator, "values": values}]}
    )
    labels = {"a": {"k": "a"}, "b": {"k": "b"}, "-": {}}
    assert "".join(name for name in labels if selector.matches(labels[name])) == matched


@given(st.text(min_size=1), st.text(min_size=1), st.uuids())
def test_a_record_name_is_a_label_value_with_room_for_a_suffix(kind, name, uid):
    assert re.fullmatch(r"[a-z0-9][-a-z0-9]{0,52}[a-z0-9]", names.record_name(kind, name, str(uid)))


@given(st.text())
def test_others_text_becomes_one_printable_line(text):
    assert messages.one_line(text, 50).isprintable()
    assert len(messages.one_line(text, 50)) <= 50


def test_a_gate_changes_with_what_it_asks_and_not_with_its_timeout():
    def fingerprint(**more):
        return Gate.model_validate({"name": "a", "approval": {}, **more}).fingerprint()

    assert fingerprint() == fingerprint(timeout="1h") == fingerprint(approval={"count": 1})
    assert len({fingerprint(), fingerprint(approval={"count": 2}), fingerprint(when="true")}) == 3


@pytest.mark.parametrize(
    "expression", ["target.missing", "target.name", "1 / 0 == 1", "target.items", "nonsense("]
)
def test_only_a_boolean_is_an_answer(expression):
    with pytest.raises(expressions.ExpressionError):
        expressions.evaluate("when", expression, {"target": {"name": "true", "items": [True]}, "request": {}})


def snapshot_class(name, driver, default=False, **parameters):
    annotations = {"snapshot.storage.kubernetes.io/is-default-class": "true"} if default else {}
    return {
        "metadata": {"name": name, "annotations": annotations},
        "driver": driver,
        "parameters": parameters,
    }


def test_the_class_is_the_named_one_or_the_drivers_only_default():
    classes = [
        snapshot_class(*each) for each in [("a", "x", True), ("b", "x"), ("c", "y", True), ("d", "y", True)]
    ]
    assert class_for(classes, None, "x") is classes[0]
    assert class_for(classes, "b", "x") is classes[1]
    assert class_for(classes, None, "y") is class_for(classes, None, None) is None
    for name, cause in (("c", "is for driver y"), ("z", "does not exist")):
        with pytest.raises(UnfitClass, match=cause):
            class_for(classes, name, "x")


@pytest.mark.parametrize(
    ("manager", "tracked", "keeps_label"),
    [("argocd-controller", False, False), ("argocd-controller", True, True), ("helm", False, True)],
)
def test_a_saved_claim_loses_argo_cds_mark_and_no_other(manager, tracked, keeps_label):
    annotations = {"team": "a", "pv.kubernetes.io/bind-completed": "yes"}
    annotations |= {"argocd.argoproj.io/tracking-id": "shop"} if tracked else {}
    meta = {
        "name": "a",
        "uid": "1",
        "labels": {"app.kubernetes.io/instance": "shop"},
        "annotations": annotations,
    }
    saved = claims.saved_claim(
        PersistentVolumeClaim({"metadata": {**meta, "managedFields": [{"manager": manager}]}, "spec": {}})
    )
    assert saved.annotations == {"team": "a"}
    assert bool(saved.labels) == keeps_label
