"""Secure Boot: the operator's key on the controller, the firmware's lists, and the modules' signatures."""

import base64
import gzip
import json
import lzma
import subprocess
import sys
from pathlib import Path

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.gpuslice.cluster.plugins.module_utils._driver import signing as module_signing
from ansible_collections.gpuslice.cluster.plugins.module_utils._driver import state as state_driver
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._driver import files as driver_files

ROOT = Path(__file__).parents[2]
MODULES = "/lib/modules/6.1"
# The kernel's sign-file, as far as the format goes: PKCS#7, its length, and the trailer.
SIGN_FILE = """#!/bin/sh -e
openssl x509 -inform DER -in "$3" -out "$4.pem"
openssl cms -sign -binary -noattr -nocerts -md "$1" -inkey "$2" -signer "$4.pem" -in "$4" -outform DER -out "$4.sig"
size=$(stat -c %s "$4.sig")
cat "$4.sig" >> "$4"
printf '\\0\\0\\2\\0\\0\\0\\0\\0\\0\\0' >> "$4"
printf "\\\\$(printf %o $((size / 256)))\\\\$(printf %o $((size % 256)))" >> "$4"
echo '~Module signature appended~' >> "$4"
"""


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Two keys with certificates of one name: ours.key, ours.pem, other.key and other.pem."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("ours", "other"):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=site -keyout {name}.key -out {name}.pem"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def pair(keys, name):
    arguments = driver_files.signing_arguments(DataLoader(), f"{keys}/{name}.key", f"{keys}/{name}.pem")
    return arguments["key"].encode(), base64.b64decode(arguments["certificate"])


def put(machine, name, content):
    machine.path(name).parent.mkdir(parents=True, exist_ok=True)
    machine.path(name).write_bytes(content)
    return machine.path(name)


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    put(machine, f"{MODULES}/build/scripts/sign-file", SIGN_FILE.encode()).chmod(0o755)
    return machine


def sign(machine, key, certificate, check_mode=False):
    module_signing.store(machine, key, certificate, check_mode)
    return module_signing.sign(machine, "6.1", certificate, check_mode)


@pytest.mark.parametrize(("suffix", "codec"), [("", None), (".xz", lzma), (".gz", gzip)])
def test_a_module_gets_one_signature_and_keeps_it(machine, keys, suffix, codec):
    name = f"{MODULES}/updates/dkms/nvidia-uvm.ko{suffix}"
    module = put(machine, name, codec.compress(b"code") if codec else b"code")
    put(machine, f"{MODULES}/kernel/nvidiafb.ko", b"the kernel's own")
    assert sign(machine, *pair(keys, "ours"), check_mode=True) == [name] and not machine.exists("/etc")
    assert sign(machine, *pair(keys, "other")) == sign(machine, *pair(keys, "ours")) == [name]
    content = codec.decompress(module.read_bytes()) if codec else module.read_bytes()
    assert content.startswith(b"code") and content.count(module_signing.TRAILER) == 1
    assert sign(machine, *pair(keys, "ours")) == []
    assert machine.path(module_signing.KEY).stat().st_mode & 0o777 == 0o600


def test_a_failed_signing_leaves_the_module_and_tells_the_cause(machine, keys):
    module = put(machine, f"{MODULES}/extra/nvidia.ko", b"code")
    with pytest.raises(module_signing.SigningError, match=r"sign-file failed.*(mismatch|does not match)"):
        sign(machine, pair(keys, "other")[0], pair(keys, "ours")[1])
    assert module.read_bytes() == b"code"


def test_a_certificate_counts_as_enrolled_by_its_key_and_not_by_its_name(machine, keys):
    ours, other = pair(keys, "ours")[1], pair(keys, "other")[1]
    put(machine, state_driver.SECURE_BOOT, b"\x06\0\0\0\x01")
    put(machine, "/sys/firmware/efi/mok-variables/MokListRT", b"header" + ours)
    module_signing.check_enrolled(machine, ours)
    with pytest.raises(module_signing.SigningError, match="mokutil --import"):
        module_signing.check_enrolled(machine, other)
    for certificate, enrolled in [(b"", False), (b"junk", False), (other, False), (ours, True)]:
        put(machine, "/var/lib/dkms/mok.pub", certificate)
        assert state_driver.driver(machine, "6.1")["dkms_key_enrolled"] is enrolled


def test_secure_boot_does_not_count_where_shim_checks_nothing(machine):
    put(machine, state_driver.SECURE_BOOT, b"\x06\0\0\0\x01")
    assert state_driver.has_secure_boot(machine)
    put(machine, state_driver.VALIDATION_OFF, b"\x06\0\0\0\x01")
    assert not state_driver.has_secure_boot(machine)


def test_the_key_may_be_in_a_vault_or_have_windows_line_ends(keys, tmp_path):
    secrets = [("default", VaultSecret(b"open"))]
    text = (keys / "ours.key").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "key").write_bytes(VaultLib(secrets).encrypt(text))
    loader = DataLoader()
    loader.set_vault_secrets(secrets)
    arguments = driver_files.signing_arguments(loader, str(tmp_path / "key"), str(keys / "ours.pem"))
    assert arguments["key"].encode() == pair(keys, "ours")[0]


def test_a_failure_with_the_key_shows_its_cause_and_never_the_key(tmp_path, keys, bare):
    secret = (keys / "ours.key").read_text()
    line = secret.splitlines()[3]
    values = {
        "holds a file's content": secret,
        "no file for nvidia_driver_signing_key": "A" + line,
        "does not belong to the certificate": str(keys / "other.key"),
        "holds no private key": str(keys / "ours.pem"),
        # All is well with this one until its host fails.
        "Module result deserialization failed": str(keys / "ours.key"),
    }
    hosts = {f"h{number}": {"nvidia_driver_signing_key": value} for number, value in enumerate(values.values())}
    shared = {
        "ansible_connection": "local",
        "ansible_python_interpreter": "/bin/false",
        "gpuslice_host": bare,
        "nvidia_driver_signing_certificate": str(keys / "ours.pem"),
    }
    (tmp_path / "hosts.json").write_text(json.dumps({"all": {"vars": shared, "hosts": hosts}}))
    play = {"hosts": "all", "gather_facts": False, "roles": ["gpuslice.cluster.nvidia_driver"]}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    command = [Path(sys.executable).with_name("ansible-playbook"), "-vvv", "--diff", "-i", tmp_path / "hosts.json"]
    run = subprocess.run(
        [*command, tmp_path / "play.yml"], cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    output = " ".join((run.stdout + run.stderr).split())
    assert [cause for cause in values if cause not in output] == []
    assert line not in output


def test_dkms_is_told_where_the_key_is_stored():
    settings = (Path(__file__).parents[2] / "roles/nvidia_driver/files/dkms-signing.conf").read_text().splitlines()
    key, certificate = module_signing.KEY, module_signing.CERTIFICATE
    assert settings[1:] == [f'mok_signing_key="{key}"', f'mok_certificate="{certificate}"']
