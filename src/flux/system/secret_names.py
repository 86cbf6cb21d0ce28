"""The usual secret files, known by their names in any folder and any letter case."""

import re

NOT_SEARCHED = frozenset({".git", "__pycache__", "node_modules", "site-packages", "dist-packages"})
"""Folders of git's data and of installed packages, whose test keys are public."""

_DOTENV = r"\.env(?:rc)?(?:[._-].*)?|.*\.env|\.flaskenv|\.dev\.vars(?:\..*)?"
_CREDENTIALS = (
    r"\.(?:npmrc|yarnrc\.yml|pypirc|pgpass|my\.cnf|git-credentials|htpasswd|s3cfg|vault-token)"
    r"|[._]netrc|\.secrets|kubeconfig|\.?secrets\.(?:json|toml|ya?ml)|(?:terraform|.*\.auto)\.tfvars"
    r"|\.?credentials\.(?:json|toml)|(?:client_secret|service[_-]?account).*\.json"
)
_KEYS = r".*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore)|id_(?:rsa|dsa|ecdsa|ed25519)(?:[_-][^.]*)?"
_IN_FOLDERS = ("/.aws/credentials", "/.docker/config.json", "/.kube/config")

_is_dotenv = re.compile(_DOTENV, re.DOTALL).fullmatch
_is_other = re.compile(f"{_CREDENTIALS}|{_KEYS}", re.DOTALL).fullmatch
_is_template = re.compile(
    r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|defaults|schema)(?:[._-]|$)"
    r"|\.(?:d\.ts|md)$"
).search
_is_key = re.compile(_KEYS, re.DOTALL).fullmatch
_TEST_FOLDERS = frozenset(
    {"test", "tests", "testdata", "__tests__", "spec", "fixtures", "vendor", "third_party", "deps"}
)


def is_test_key(path: str) -> bool:
    """Whether it is a key file among tests or vendored code, where there may be thousands."""
    *folders, name = path.lower().split("/")
    return bool(_is_key(name)) and not _TEST_FOLDERS.isdisjoint(folders)


def is_usual_secret_file(path: str) -> bool:
    path = f"/{path.lower()}"
    name = path.rpartition("/")[2]
    if _is_dotenv(name):
        is_named = not _is_template(name)
    else:
        is_named = bool(_is_other(name)) or path.endswith(_IN_FOLDERS)
    return is_named and NOT_SEARCHED.isdisjoint(path.split("/"))
