"""Host names, in a network namespace with no way out, so that no resolver is asked."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.robot.servers import environment, write_robot_file

STATUS = """
ip link set lo up
"$0" -m rollwright serve robot.yaml --port 50051 > listening &
exec 3< listening; read line <&3
"$0" -m rollwright stop 127.1:50051; echo "known: $?"
"$0" -m rollwright stop nobody.invalid:50051
kill $!; wait
"""


def test_a_name_is_resolved_as_the_system_does_it_and_an_unknown_one_is_blamed(tmp_path):
    """Only getaddrinfo knows `127.1`, as only it knows `robot.local`."""
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("needs ip and a network namespace")
    write_robot_file(tmp_path, "env: {id: CartPole-v1}")
    os.mkfifo(tmp_path / "listening")
    variables = environment(tmp_path)
    variables.pop("GRPC_DNS_RESOLVER", None)
    command = ["unshare", "-rn", "sh", "-c", STATUS, sys.executable]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    assert "known: 0" in done.stdout.splitlines(), done.stderr
    assert "check the host's name" in done.stderr
    assert "TLS" not in done.stderr
