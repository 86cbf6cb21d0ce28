"""Which texts of a secret file, or of the environment, are credentials."""

import asyncio
import json

import pytest

from flux import Agent, Runner, tool
from flux.secrets.registry import Secrets
from flux.secrets.sources import register_content, register_environment
from flux.testing import ScriptedModel, call

HEX = "9f86d081884c7d659a2feaa0c55ad015"
AWS = "wJalrXUtnFEMI/K7MDENG/bPxRfiCY0123456789"
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"


def pem(kind):
    return f"-----BEGIN {kind}-----\n{BODY}\n-----END {kind}-----\n"


def redactor(file, text):
    secrets = Secrets()
    register_content(secrets, file, text.encode())
    return secrets.redact


@pytest.mark.parametrize(
    ("file", "text", "secret"),
    [
        (".env", "DB_PASSWORD={}", "Tr0ub4dor&3"),
        (".env", "PGPASSWORD='{}'", "hunter2"),
        (".env", "GITHUB_PAT={}", "abcdefghij-klmnop"),
        (".env", "AWS_CREDENTIALS=AKIAIOSFODNN7EXAMPLE:{}", AWS),
        (".env", "AWS_CREDENTIALS={}:" + AWS, "AKIAIOSFODNN7EXAMPLE"),
        (".env", "AWS_SECRET_ACCESS_KEY={}", "/" + AWS[1:]),
        (".env", "DB_PASSWORD={}", "$ecretPassword"),
        (".env", "JWT_SECRET={}", "our.signing.key"),
        (".env", "AUTH_CODE={}", "x7Kq-29fLm"),
        (".env", "BASIC_AUTH={}", "correct horse battery"),
        (".env", "PRIMARY_KEY={}", "x7Kq-29fLm"),
        (".env", "SENTRY_DSN=https://{}@o1.ingest.example/42", HEX),
        (".env", "SLACK_HOOK=https://hooks.example/services/T01/B02/{}", HEX),
        (".env", "MAILER={}", f"key-{HEX}"),
        (".env", "DATABASE_URL=postgres://app:{}@db/app", "s3cr3t!x"),
        (".env", "JDBC=jdbc:postgresql://db/app?user=app&password={}&ssl=true", "s3cr3t!x"),
        (".env", 'DB="Server=db;User Id=sa;Password={};"', "s3cr3t!x"),
        (".envrc", "use nix\nexport API_TOKEN={}\n", "tok-4f9a1c"),
        (".npmrc", "//registry.example/:_authToken={}\n", "abcdefghijklmnop"),
        (".pypirc", "[index]\nusername = me\npassword = {}\n", "Tr0ub4dor&3"),
        (".netrc", "machine a.example login me password {}\n", "Tr0ub4dor&3"),
        (".pgpass", "db:5432:*:app:{}\r\n", "Tr0ub4dor&3"),
        (".git-credentials", "https://me:{}@git.example\n", "Tr0ub4dor3"),
        ("secrets.yml", "db:\n  password: {}\n", "correct horse battery"),
        ("credentials.json", '{{"web": [{{"client_secret": "{}"}}]}}', "GOCSPX-abcdef"),
        ("master.key", "{}\n", HEX),
    ],
)
def test_a_credential_is_masked_wherever_it_turns_up(file, text, secret):
    assert secret not in redactor(file, text.format(secret))(f"failed with {secret} today")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("k.pem", pem("CERTIFICATE").replace("M", "N") + pem("RSA PRIVATE KEY")),
        ("id_ed25519", pem("OPENSSH PRIVATE KEY").replace("\n", "\r\n")),
        ("account.json", json.dumps({"private_key": pem("PRIVATE KEY")})),
        (".env", f'SIGNING="{pem("PRIVATE KEY")}"'),
    ],
)
def test_each_line_of_a_private_key_is_masked(file, text):
    redact = redactor(file, text)
    assert not any(line in redact(f"{text} and {line}") for line in BODY.split())


def test_a_bundle_of_certificates_has_no_secrets_however_large():
    bundle = pem("CERTIFICATE") * 20_000
    assert redactor("ca.pem", bundle)(pem("CERTIFICATE")) == pem("CERTIFICATE")


ORDINARY = {
    "DB_PASSWORD": "postgres",
    "ADMIN_PASSWORD": "administrator",
    "DEBUG": "true",
    "SECRET_KEY": "changeme",
    "API_KEY": "your-api-key-here",
    "TOKEN_URL": "https://login.example/oauth/token",
    "JWT_SECRET_ALGORITHM": "HS256",
    "TOKEN_TTL": "86400000",
    "SORT_KEY": "created_at",
    "GOOGLE_APPLICATION_CREDENTIALS": "/etc/app/account.json",
    "OLDPWD": "/home/someone/project",
    "AUTHOR": "someone-with-a-long-name",
    "BUCKET": "shop-production-2026-assets",
    "DATABASE_URL": "postgres://postgres:postgres@localhost/app",
    "HELM_PASSWORD": "{{ .Values.password | b64enc }}",
    "CI_TOKEN": "${{ secrets.GITHUB_TOKEN }}",
    "OTHER_PASSWORD": "$DB_PASSWORD",
    "AUTH_DRIVER": "authentication",
    "AUTH_USER_MODEL": "accounts.User",
    "AUTH0_AUDIENCE": "https://api.example.com",
    "AUTH0_SCOPE": "openid profile email",
    "PRIMARY_KEY": "organization_id",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "MAX_TOKENS": "10000000",
    "TOKEN_EXPIRES_IN": "86400000",
    "PASSWORD_RESET_SUBJECT": "Reset your password",
    "SSL_KEY": "certs/server.key",
    "GCP_CREDENTIALS": "/Users/ada/My Project/account",
}


def test_ordinary_settings_mask_nothing():
    text = "".join(f"{name}={value}\n" for name, value in ORDINARY.items())
    assert redactor(".env", text)(text) == text
    register_environment(secrets := Secrets(), ORDINARY | {"GITHUB_SHA": HEX})
    assert secrets.redact(text + HEX) == text + HEX


@pytest.mark.parametrize("folder", ["/home/ada/My Project (old)", "/home/ada/c++/app"])
def test_the_working_folder_is_no_password(folder):
    register_environment(secrets := Secrets(), {"PWD": folder})
    assert secrets.redact(f"{folder}/main.c") == f"{folder}/main.c"


def test_a_password_that_is_a_word_is_masked_only_beside_its_name():
    text = 'DB_PASSWORD = "sunshine"\nURL=redis://app:moonlight@cache\n'
    register_content(secrets := Secrets(), ".env", text.encode())
    shown = secrets.redact(f"{text}DB_PASSWORD=sunshine")
    assert ("sunshine" in shown, "moonlight" in shown) == (False, False)
    assert secrets.redact("sunshine or moonlight") == "sunshine or moonlight"
    assert (secrets.value_of("DB_PASSWORD"), secrets.value_of("URL")) == (None, None)


@pytest.mark.parametrize(
    ("name", "value"), [("DATABASE_URL", "postgres://app:{}@db/app"), ("STRIPE_API_KEY", "{}")]
)
def test_a_tools_exception_shows_nothing_secret_from_the_environment(monkeypatch, name, value):
    monkeypatch.setenv(name, value := value.format("Tr0ub4dor&3"))

    @tool
    def connect() -> str:
        raise ConnectionError(f"cannot use {value}")

    model = ScriptedModel([call("connect"), "Done"])
    asyncio.run(Runner.run(Agent("a", model=model, tools=[connect]), "Go"))
    told = model.requests[-1].messages[-1].content
    assert ("Tr0ub4dor" in told, f"[redacted:{name}]" in told) == (False, True)


def test_a_command_that_prints_the_file_shows_settings_and_no_credentials(project):
    project.write(".env", "DEBUG=true\nDB_PASSWORD=Tr0ub4dor&3\n")
    project.configure('permissions.allow = ["proc.run(cat)"]')
    printed = project.run('flow f\n  proc.run(program: "cat", args: [".env"])').result["stdout"]
    assert printed == "DEBUG=true\nDB_PASSWORD=[redacted:DB_PASSWORD]\n"


@pytest.mark.parametrize("command", [["check"], ["check", "--json"], ["fmt"]])
@pytest.mark.parametrize("padding", [0, 60])
def test_a_diagnostic_does_not_quote_a_secret_in_the_source(project, command, padding):
    project.write(".env", f"API_KEY=k{HEX}\n")
    source = f'flow f\n  x = k{HEX}\n  y = "k{HEX}{" " * padding}" ) # {"." * 200}\n'
    done = project.flux("flow", *command, project.flow_file(source))
    printed = done.stdout + done.stderr
    assert (done.returncode, HEX[:8] in printed, HEX[-8:] in printed) == (2, False, False)
