"""Where an API server is and how to log in to it, to and from a kubeconfig file."""

import base64
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml


@dataclass(frozen=True)
class Access:
    server: str
    ca: bytes | None
    token: str | None = None
    client_pem: bytes | None = None  # a client certificate and its key

    @classmethod
    def from_kubeconfig(cls, path: Path) -> "Access":
        """The current context of a file that logs in by token or by client certificate."""
        config = yaml.safe_load(path.read_text())

        def named(section: str, name: str) -> dict[str, str]:
            return dict(next(i[section] for i in config[f"{section}s"] if i["name"] == name))

        def content(fields: dict[str, str], key: str) -> bytes | None:
            if f"{key}-data" in fields:
                return base64.b64decode(fields[f"{key}-data"])
            return (path.parent / fields[key]).read_bytes() if key in fields else None

        context = named("context", config["current-context"])
        cluster, user = named("cluster", context["cluster"]), named("user", context["user"])
        certificate, key = content(user, "client-certificate"), content(user, "client-key")
        return cls(
            server=cluster["server"],
            ca=content(cluster, "certificate-authority"),
            token=user.get("token"),
            client_pem=certificate + b"\n" + key if certificate and key else None,
        )

    def write_kubeconfig(self, path: Path) -> Path:
        name = "makeway-sandbox"
        cluster = {"server": self.server}
        if self.ca:
            cluster["certificate-authority-data"] = base64.b64encode(self.ca).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.ca.decode() if self.ca else None)
        if self.client_pem:
            with tempfile.NamedTemporaryFile() as file:  # ssl loads keys from files only
                file.write(self.client_pem)
                file.flush()
                context.load_cert_chain(file.name)
        return context
