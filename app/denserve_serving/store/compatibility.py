"""What callers rely on from one version to the next."""

from denserve_serving.errors import show, show_all
from denserve_serving.store.manifest import Manifest, unnamed

_WIDENINGS = {("integer", "number"), ("text", "category"), ("category", "text")}


def changes(old: Manifest, new: Manifest) -> list[str]:
    """List the ways in which `new` would break callers of `old`."""
    return _feature_changes(old, new) + _answer_changes(old, new)


def _feature_changes(old: Manifest, new: Manifest) -> list[str]:
    found = []
    before = [feature.name for feature in old.features]
    after = [feature.name for feature in new.features]
    if unnamed(before) and len(before) == len(after):
        after = before  # Callers of features with no names can only have sent rows by position.
    if lost := [name for name in before if name not in after]:
        found.append(f"it loses the features {show_all(lost)}")
    if added := [name for name in after if name not in before]:
        found.append(f"it adds the features {show_all(added)}")
    if found:
        return found
    if before != after:
        return [f"its features are in another order: {show_all(after)}"]
    pairs = list(zip(old.features, new.features, strict=True))
    for earlier, later in pairs:
        if earlier.kind != later.kind and (earlier.kind, later.kind) not in _WIDENINGS:
            found.append(f"feature {show(earlier.name)} becomes a {later.kind}, and was a {earlier.kind}")
    if found:
        return found
    if strict := [later.name for earlier, later in pairs if earlier.takes_missing and not later.takes_null]:
        return [f"it refuses a missing value for {show_all(strict)}"]
    return []


def _answer_changes(old: Manifest, new: Manifest) -> list[str]:
    if old.task != new.task:
        return [f"it is {new.task}, and was {old.task}"]
    if repr(old.classes) != repr(new.classes):  # To a caller, true is not 1.
        return [f"its classes are {show_all(new.classes or ())}, and were {show_all(old.classes or ())}"]
    if old.samples and new.samples and len(old.samples.values[0]) != len(new.samples.values[0]):
        return ["it gives another number of values a row"]
    return []
