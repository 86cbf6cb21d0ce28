"""No spelling of a path leaves the workspace, reaches Flux's state or writes a protected file."""

import os
from asyncio import run

import pytest

from flux.changes import Rewrite
from flux.exceptions import Denied
from flux.system.base import Append, Delete, Move, Patch, Replacement, Write
from flux.system.protected_paths import write_protection
from flux.values import hash_bytes


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "workspace-neighbour"
    folder.mkdir()
    (folder / "file").write_bytes(b"outside")
    return folder


@pytest.mark.parametrize(
    ("spelt", "name"),
    [(".", "."), ("a/./b//c/", "a/b/c"), ("a/../b", "b"), ("~/x", "~/x"), ("states", "states")],
)
def test_a_path_resolves_to_its_plain_name(system, root, spelt, name):
    assert run(system.resolve(spelt)) == (name,)
    assert run(system.resolve(f"{root}/{spelt}")) == (name,)


def test_the_root_may_be_spelt_through_a_link(open_system, root, tmp_path):
    (tmp_path / "alias").symlink_to(root)
    system = open_system(tmp_path / "alias", [tmp_path / "alias/state"])
    assert run(system.resolve(f"{tmp_path}/alias/a")) == ("a",)
    assert run(system.resolve(f"{root}/a")) == ("a",)
    with pytest.raises(Denied):
        run(system.resolve("state/x"))


def test_resolve_gives_every_name_on_the_way(system, root, put):
    put("real/deep/file")
    (root / "first").symlink_to("second")
    (root / "second").symlink_to(root / "real/deep")
    assert run(system.resolve("first/file")) == ("first/file", "second/file", "real/deep/file")
    assert run(system.resolve("first/../x"))[-1] == "real/x"
    assert run(system.resolve("first", follow=False)) == ("first",)


@pytest.mark.parametrize(
    "path",
    [
        *("..", "a/../../x", "../workspace-neighbour/file", "{outside}/file"),
        *("out/file", "out/new", "out/..", "dangling", "loop", "a\0b", "\udcff", "a/" * 5000),
        *("state", "state/journal", "STATE/journal", "a/../state/new", "to-state/journal"),
    ],
    ids=lambda path: ascii(path[:30]),
)
def test_resolve_refuses(system, root, outside, put, path):
    put("state/journal")
    links = {"out": outside, "dangling": outside / "new", "loop": "loop", "to-state": "state"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    with pytest.raises(Denied):
        run(system.resolve(path.format(outside=outside)))


@pytest.mark.parametrize(
    "path",
    ["../workspace-neighbour/file", "{outside}/file", "state/file", "State/file", "out/file", "to"],
)
def test_no_method_trusts_its_path(system, root, outside, put, rehearse, path):
    put("state/file", b"outside")
    put("mine")
    (root / "out").symlink_to(outside)
    (root / "to").symlink_to(outside / "file")
    path = path.format(outside=outside)
    for method in (system.read, system.stat, system.exists, lambda it: system.glob(it, None)):
        with pytest.raises(Denied):
            run(method(path))
    for action in (Write(path, b""), Append(path, b""), Delete(path), Move("mine", path)):
        with pytest.raises(Denied):
            rehearse(action)
    with pytest.raises(Denied):
        run(system.apply(Delete(path), [Rewrite(path, hash_bytes(b"outside"), None)]))
    assert (outside / "file").exists()


@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
@pytest.mark.parametrize(
    "action",
    [
        Write("folder/file", b"new"),
        Append("folder/file", b"new"),
        Patch("folder/file", (Replacement("out", "in"),)),
        Delete("folder/file"),
        Move("folder/file", "taken"),
    ],
)
def test_a_link_swapped_in_after_approval_is_refused(
    system, root, outside, put, rehearse, action, swapped
):
    put("folder/file", b"outside")
    changes = rehearse(action).changes
    (root / swapped).rename(root / "aside")
    (root / swapped).symlink_to(outside if swapped == "folder" else outside / "file")
    with pytest.raises(Denied, match=f"'{swapped}' is a symbolic link"):
        run(system.apply(action, changes))
    assert (outside / "file").read_bytes() == b"outside"


def test_a_workspace_inside_the_hidden_folder_is_hidden(open_system, root):
    with pytest.raises(Denied, match="Flux's own state"):
        run(open_system(root, [root.parent]).resolve("file"))


@pytest.mark.parametrize(
    "path",
    [
        ".git",
        ".git/config",
        "a/.GIT/hooks/x",
        ".g\u200cit/x",
        ".flux/config.toml",
        ".Flux/CONFIG.toml",
    ],
)
def test_protected_paths_cannot_be_written(system, put, rehearse, path):
    put("mine")
    assert write_protection(path)
    for action in (Write(path, b""), Delete(path), Move("mine", path), Move(path, "elsewhere")):
        with pytest.raises(Denied, match="cannot be written"):
            rehearse(action)
    with pytest.raises(Denied, match="cannot be written"):
        run(system.apply(Write(path, b""), [Rewrite(path, None, hash_bytes(b""))]))


@pytest.mark.parametrize("path", [".gitignore", ".github/x", "a.git/x", ".flux/flows/a.flux"])
def test_their_neighbours_can(do, path):
    assert write_protection(path) is None
    do(Write(path, b"x"))


@pytest.mark.parametrize(
    ("link", "target", "path"),
    [
        (".git", "store", "store/config"),
        ("nested/.git", "store", "nested/Store/hooks/pre-commit"),
        (".flux", "settings", "settings/config.toml"),
        (".flux/config.toml", "../flux.toml", "flux.toml"),
    ],
)
def test_protection_follows_a_protected_link(root, rehearse, do, link, target, path):
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(target)
    with pytest.raises(Denied, match="cannot be written"):
        rehearse(Write(path, b""))
    do(Write("settings/other.toml", b""))


def test_protection_follows_a_git_file(system, put, rehearse):
    put(".git", b"gitdir: ./.bare\n")
    with pytest.raises(Denied, match="git's own data"):
        rehearse(Write(".bare/config", b""))
    assert run(system.read(".git")) == b"gitdir: ./.bare\n"


def test_a_hard_link_never_carries_a_change_outside(system, root, outside, put, rehearse, do):
    put("log", b"mine")
    changes = rehearse(Append("log", b"!")).changes
    os.link(root / "log", outside / "log")
    with pytest.raises(Denied, match="hard links"):
        run(system.apply(Append("log", b"!"), changes))
    with pytest.raises(Denied, match="hard links"):
        rehearse(Append("log", b"!"))
    do(Delete("log"))
    do(Write("log", b"new"))
    assert (outside / "log").read_bytes() == b"mine"
