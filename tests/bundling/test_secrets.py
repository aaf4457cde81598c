import base64
import json
import random
import ssl
from pathlib import Path

import botocore
import pytest

from bundling.projects import built, contents, own_files, package, require, write
from pulumi_fanfold.bundling import BundleError

NOISE = base64.b64encode(random.Random(1).randbytes(96)).decode()


def pem(kind):
    return f"-----BEGIN {kind}-----\n{NOISE[:64]}\n{NOISE[64:]}\n-----END {kind}-----\n"


SECRETS = {
    "deploy": pem("OPENSSH PRIVATE KEY"),
    "tls/client.pem": pem("CERTIFICATE") + pem("RSA PRIVATE KEY").replace("\n", "\r\n"),
    "account.json": json.dumps({"type": "service_account", "private_key": pem("PRIVATE KEY")}),
    "settings.py": f"KEY = {pem('EC PRIVATE KEY')!r}",
    "signing.asc": pem("PGP PRIVATE KEY BLOCK"),
    "server.ppk": "PuTTY-User-Key-File-3: ssh-ed25519\n",
    "aws.ini": f"[default]\naws_secret_access_key = {NOISE[:40]}\n",
    "env.sh": f"export AWS_SECRET_ACCESS_KEY='{NOISE[:40]}'\n",
    "role.json": json.dumps({"Credentials": {"SecretAccessKey": NOISE[:40]}}),
    "user_accessKeys.csv": f"Access key ID,Secret access key\nAKIA{'A' * 16},{NOISE[:40]}\n",
    "base.txt": f"--extra-index-url https://ci:{'t0ken' * 4}@index.example/simple",
    "more.txt": f"ours @ git+https://{'t0ken' * 8}@git.example/ours",
    "oauth.json": json.dumps({"client_secret": NOISE[:30]}),
    "old.json": json.dumps({"terraform_version": "1.9.0", "serial": 3, "lineage": "a"}, indent=2),
    "stack.json": json.dumps({"deployment": {"manifest": {"time": "", "magic": "ab"}}}),
    **dict.fromkeys(["id_rsa", "client.key", "credentials.json", "terraform.tfstate"], "opaque"),
}
BINARY = {
    "key.der": bytes.fromhex("308204bd020100300d06092a864886f70d0101010500"),
    "store.bin": bytes.fromhex("30820a11020103308209d7"),
    "from-powershell.txt": pem("PRIVATE KEY").encode("utf-16"),
}


def test_every_secret_is_named_and_none_is_quoted_or_cached(app, tmp_path):
    write(app, SECRETS)
    for name, content in BINARY.items():
        (app / name).write_bytes(content)
    with pytest.raises(BundleError) as error:
        built(app)
    assert [name for name in SECRETS | BINARY if f"{app / name}: " not in str(error.value)] == []
    assert NOISE[:20] not in str(error.value)
    assert not list((tmp_path / "cache").rglob("*.zip"))


def test_certificates_and_code_that_only_names_secrets_ship(app):
    authorities = Path(botocore.__file__).with_name("cacert.pem").read_text("utf-8")
    harmless = {
        "ca-bundle.pem": authorities,
        "verify.key": pem("PUBLIC KEY"),
        "credentials.py": 'secret_access_key = os.environ["AWS_SECRET_ACCESS_KEY"]',
        "keys.py": 'def is_key(text):\n    return text.startswith("-----BEGIN PRIVATE KEY-----")',
        "README.md": "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        "base.txt": "--index-url https://ci:${PACKAGE_INDEX_TOKEN}@index.example/simple",
        "sample.json": '{"client_secret": "put-your-own-client-secret-here"}',
    }
    write(app, harmless)
    (app / "ca.der").write_bytes(
        ssl.PEM_cert_to_DER_cert(
            authorities[authorities.index("-----BEGIN") : authorities.index("-----END") + 25]
        )
    )
    assert own_files(app) == {"feeds.py", "ca.der", *harmless}


def test_a_secret_ships_only_while_it_is_asked_for(app, tmp_path):
    write(app, dict.fromkeys(["tls/client.key", "id_rsa", "tests/id_rsa"], pem("PRIVATE KEY")))
    left_out = '[tool.fanfold]\nexclude = ["/app/id_rsa", "tests/"]\n'
    write(tmp_path, {"pyproject.toml": left_out + 'allow_secrets = ["app/tls/*.key"]'})
    assert own_files(app) == {"feeds.py", "tls/client.key"}
    write(tmp_path, {"pyproject.toml": left_out})
    with pytest.raises(BundleError, match=r"client\.key: a private key"):
        built(app)


def test_a_local_package_is_held_to_the_same_rules(app, tmp_path):
    package(tmp_path / "common", "common")
    write(tmp_path / "common/src/common", {".env": "A=1", "deploy": pem("PRIVATE KEY")})
    require(app, "../common")
    with pytest.raises(BundleError, match="src/common/deploy: a private key"):
        built(app)
    write(tmp_path, {"pyproject.toml": '[tool.fanfold]\nexclude = ["deploy"]'})
    assert [name for name in contents(built(app)) if name.startswith("common/")] == [
        "common/__init__.py"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [('excludes = ["a"]', "exclude"), ('exclude = "a"', "list of patterns"), ("exclude", "TOML")],
)
def test_a_mistake_in_the_table_is_named(app, text, message):
    write(app, {"pyproject.toml": f"[tool.fanfold]\n{text}"})
    with pytest.raises(BundleError, match=f"pyproject.toml.*{message}"):
        built(app)
