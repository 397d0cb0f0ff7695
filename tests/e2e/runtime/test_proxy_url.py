"""An API server that can be reached only through the kubeconfig's `proxy-url`."""

import dataclasses

import yaml

from tests.harness.command_line import makeway
from tests.harness.tunnel import Tunnel

NOWHERE = "127.0.0.1:1"


def test_the_operator_kopf_and_the_commands_all_use_it(world, cluster, operators, proxy, tmp_path):
    plane = cluster.plane
    token = plane.service_account_token("makeway", "makeway")
    access = dataclasses.replace(plane.access, server=f"https://{NOWHERE}", token=token)
    path = access.write_kubeconfig(tmp_path / "config")
    with Tunnel(proxy.server_port) as tunnel:
        config = yaml.safe_load(path.read_text())
        config["clusters"][0]["cluster"]["proxy-url"] = f"http://{tunnel.address}"
        path.write_text(yaml.safe_dump(config))
        operators.start(kubeconfig=path)

        world.wait_for(
            lambda: any(r.query.get("fieldSelector") == "spec.nodeName=" for r in proxy.requests),
            "Kopf to watch unscheduled pods",
        )
        assert makeway("status", "--kubeconfig", path, "-o", "json").json["leader"]
        assert tunnel.asked == {NOWHERE}
        assert [given[:7] for given in tunnel.authorizations if given] == []
