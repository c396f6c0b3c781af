#!/usr/bin/python3
"""A package registry and a git host in one: it makes a package named `leaf` for each tool, and serves it.

usage: registry FOLDER. Git repositories go in FOLDER/git, and need a login.
"""
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8080
URL = f"http://packages.test:{PORT}"


def publish(name: str, content: bytes | str) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def tarball(folder: str, files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def publish_crate() -> None:
    manifest = '[package]\nname = "leaf"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tarball("leaf-1.0.0", {"Cargo.toml": manifest, "build.rs": "fn main() {}", "src/lib.rs": "pub fn f() {}"})
    publish("cargo/config.json", json.dumps({"dl": f"{URL}/cargo/{{crate}}.crate"}))
    publish("cargo/leaf.crate", crate)
    entry = {"name": "leaf", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    publish("cargo/le/af/leaf", json.dumps(entry))


def publish_node_package() -> None:
    manifest = {"name": "leaf", "version": "1.0.0", "bin": "cli.js", "scripts": {"postinstall": "node cli.js"}}
    files = {"package.json": json.dumps(manifest), "cli.js": "#!/usr/bin/env node\n", "test/server.key": "decoy"}
    publish("npm/leaf.tgz", tarball("package", files | {f"lib/{number}.js": "" for number in range(50)}))
    version = {**manifest, "dist": {"tarball": f"{URL}/npm/leaf.tgz"}}
    publish("npm/leaf", json.dumps({"name": "leaf", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}))


def publish_wheel() -> None:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name in ["leaf.py", "leaf.pth", "leaf-1.0.dist-info/RECORD"]:
            wheel.writestr(name, "")
        wheel.writestr("leaf-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: leaf\nVersion: 1.0\n")
        wheel.writestr("leaf-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    publish("python/leaf/leaf-1.0-py3-none-any.whl", packed.getvalue())


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/git/"):
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith("/git/"):
            self.send_error(404)
        elif "Authorization" not in self.headers:
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
        else:
            path, _, query = self.path.partition("?")
            request = {"GIT_PROJECT_ROOT": os.getcwd(), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "tester",
                       "PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command,
                       "CONTENT_TYPE": self.headers.get("Content-Type", "")}
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | request)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)


os.chdir(sys.argv[1])
publish_crate()
publish_node_package()
publish_wheel()
ThreadingHTTPServer(("", PORT), Handler).serve_forever()
