"""Puts a command's `PathLimits` into the sandbox's mount table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from flux.exceptions import Denied
from flux.system.environment import Profile, within
from flux.system.git_history import History
from flux.system.limited_paths import LimitedPaths
from flux.system.mounts import Mounts
from flux.system.path_limits import PathLimits
from flux.system.secret_search import is_free_of_credentials
from flux.system.workspace import work_tree_of

_search = lru_cache(maxsize=8)(LimitedPaths)
_history = lru_cache(maxsize=64)(History)


def apply_limits(
    mounts: Mounts,
    root: str,
    top: str,
    limits: PathLimits,
    profile: Profile,
    environ: Mapping[str, str],
    added: Sequence[str] = (),
) -> None:
    """Hide or freeze what the limits cover under `top` and `added`, and where a pattern names."""
    named = filter(None, (pattern.place_outside() for pattern in limits.patterns()))
    places = {top, *added, *(place for place in named if mounts.shows(os.path.realpath(place)))}
    outermost = [at for at in places if not any(at != up and within(at, up) for up in places)]
    found = _search(root, limits).find(sorted(outermost))
    covered = [path for path, limit in found.items() if limit == "hidden"]
    hidden = [*map(os.path.realpath, covered)]  # Git may hold other versions of those shown.
    for path in covered:
        name = os.path.relpath(path, root)
        if (
            limits.hides_by_name_alone(name)
            and _has_one_name(path)
            and is_free_of_credentials(path)
        ):
            found[path] = "read"
    if any(rule.pattern.covers_everything for rule in (*limits.unwritable, *limits.unreadable)):
        for folder in (root, *added):
            mounts.freeze(folder)
    for path, limit in found.items():
        real = os.path.realpath(path)
        # Flux's own call of git needs its folder, which its profile guards.
        if not within(root, real) and not any(within(real, at) for at in profile.writable):
            mounts.limit(real, limit)
    if hidden or limits.unreadable:
        _hide_history(mounts, root, hidden, limits, profile, environ)


def _has_one_name(path: str) -> bool:
    """A hard link may be hidden for the sake of its other name."""
    try:
        return os.lstat(path).st_nlink == 1
    except OSError:
        return False


def _hide_history(
    mounts: Mounts,
    root: str,
    hidden: Iterable[str],
    limits: PathLimits,
    profile: Profile,
    environ: Mapping[str, str],
) -> None:
    """Git's objects are hidden whole, since a pack mixes all files."""
    folders = {root, *(at if os.path.isdir(at) else os.path.dirname(at) for at in hidden)}
    for top in filter(None, set(map(work_tree_of, folders))):
        history = _history(root, top, limits)
        stores = [at for at in map(os.path.realpath, history.stores()) if mounts.shows(at)]
        if not stores or not (file := history.hidden_file(environ)):
            continue
        if profile.needs_history and top == work_tree_of(root):
            raise Denied(
                f"git's history holds {file}, which the sandbox cannot keep from {profile.hazard};"
                " give `unconfined` a reason, for a person to approve, or run git yourself"
            )
        for store in stores:
            mounts.limit(store, "hidden")
