"""One `flux docs` for the whole session, with its one-use token already spent for a cookie."""

import subprocess
from contextlib import closing, contextmanager

import httpx2
import pytest

from tests.support.project import FLUX, Project


@contextmanager
def docs_server(project, bind="127.0.0.1:0"):
    """Gives the address that it printed. Its scratch folder is under `project.folder / "tmp"`."""
    (temporary := project.folder / "tmp").mkdir(exist_ok=True)
    process = subprocess.Popen(
        [*FLUX, "docs", "--bind", bind],
        cwd=project.root,
        env={**project.env, "TMPDIR": str(temporary)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        yield process.stdout.readline().strip()
    finally:
        process.terminate()
        said = process.communicate()[1]
        assert process.returncode == 0 and "Traceback" not in said, said


def key_in(entered):
    return httpx2.URL(entered.headers["location"]).params["key"]


class Manual:
    """`project.root` is the launch folder. `http` has the cookie, and gives the server's origin."""

    def __init__(self, project, address):
        self.project, self.temporary = project, project.folder / "tmp"
        self.url = address.partition("/api/")[0]
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)
        self.http.headers["x-flux-key"] = key_in(self.http.get(address))
        self.http.headers["origin"] = self.url

    def drive(self, browser, steps, path="", *, entered=True, **options):
        """Opens `path`, then runs `steps(page)`. Unless `entered`, the browser has no cookie."""

        def opened(page):
            if entered:
                cookies = self.http.cookies.items()
                page.context.add_cookies(
                    [{"name": name, "value": value, "url": self.url} for name, value in cookies]
                )
                key = self.http.headers["x-flux-key"]
                page.goto(f"{self.url}/index.html?key={key}")
            page.goto(f"{self.url}/{path}")
            return steps(page)

        return browser.drive(opened, self.url, **options)


@pytest.fixture(scope="session")
def manual(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("manual"))
    with closing(project.store), docs_server(project) as address:
        served = Manual(project, address)
        with closing(served.http):
            yield served
