"""Makes docs/tui.svg, the README's picture, from a real session with a scripted model."""

import asyncio
import json
import os
import re
import sysconfig
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from flux.host.host import Host
from flux.journal.stores.sqlite import SQLiteStore
from flux.services.chat.chat import Chat, Options
from flux.settings.config import load_config
from flux.surfaces.tui.app import Tui
from flux.surfaces.tui.menus import Choices
from flux.system.local import LocalSystem

PICTURE = Path(__file__).parents[1] / "docs" / "tui.svg"

FILES = {
    "cart.py": '''\
def total(prices, discount=0):
    """The sum of the prices, less a discount in percent."""
    return sum(prices) - discount
''',
    "test_cart.py": """\
from cart import total


def test_discount():
    assert total([30, 20], discount=10) == 45
""",
}


def _call(name: str, **input: object) -> dict[str, object]:
    return {"name": name, "input": input}


_TEST = _call("proc.run", program="pytest", args=["-q", "--tb=no"])
_FIX = _call("edit", path="cart.py", old_string="- discount", new_string="* (1 - discount / 100)")
_NEEDS = ["workspace.read", "workspace.write", "process"]
REPLIES = [
    {"calls": [_call("declare_intent", summary="Fix the failing test", capabilities=_NEEDS)]},
    {"calls": [_TEST]},
    {"calls": [_call("read", path="test_cart.py"), _call("read", path="cart.py")]},
    {
        "text": "`total` takes the discount as an amount, but it is a **percentage**.",
        "calls": [_FIX],
    },
]


async def _screen(workspace: Path, home: Path) -> str:
    environ = {"PATH": os.pathsep.join((sysconfig.get_path("scripts"), os.defpath))}
    with closing(SQLiteStore(home)) as store:
        host = Host(
            str(workspace),
            system=LocalSystem(workspace, environ=environ),
            store=store,
            config=load_config(home, workspace),
            caller="you",
            environ=environ,
        )
        chat = Chat(host, Options(home, "mock/demo.json"))
        app = Tui(chat)
        async with asyncio.timeout(60), app.run_test(size=(104, 33)) as pilot:
            chat.submit("The discount test fails. Fix it.")
            while not app.query_one(Choices).is_open:
                await pilot.pause(0.1)
            await pilot.press("down")
            svg = app.export_screenshot(title="flux tui")
            chat.quit()
            await app.conversation
    return svg


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        home, workspace = Path(folder, "home").resolve(), Path(folder, "shop").resolve()
        home.mkdir()
        workspace.mkdir()
        for name, text in FILES.items():
            (workspace / name).write_text(text)
        (home / "config.toml").write_text('permissions.allow = ["proc.run(pytest)"]\n')
        Path("demo.json").write_text(json.dumps(REPLIES))
        svg = asyncio.run(_screen(workspace, home))
    # Rich's template loads its font from the web, and links to its maker.
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", "Menlo, DejaVu Sans Mono")
    PICTURE.write_text(svg.replace("<svg ", '<svg xml:space="preserve" '))


if __name__ == "__main__":
    main()
