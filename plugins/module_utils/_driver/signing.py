"""Signs the driver's kernel modules with the operator's key, and tells whether the firmware trusts a key."""

from __future__ import annotations

import gzip
import lzma
import os
import re
import struct
import tempfile
from pathlib import Path

from .._host import atomic
from .._host.machine import Machine

FOLDER = "/etc/gpuslice/signing"
KEY, CERTIFICATE = f"{FOLDER}/modules.key", f"{FOLDER}/modules.der"
TRUSTED = ("mok-variables/MokListRT", "efivars/MokListRT*", "efivars/db-*")
MODULE = re.compile(r"nvidia(-current|-tesla(-\d+)?)?(-open)?(-(uvm|modeset|drm|peermem))?\.ko(\.(xz|gz|zst))?")
# A signed module ends in the signature, 12 bytes of which the last 4 are its length, and this.
TRAILER = b"~Module signature appended~\n"


class SigningError(Exception):
    """The message is for the operator, and holds nothing of the key."""


def read(machine: Machine, name: str) -> bytes:
    try:
        return machine.path(name).read_bytes()
    except OSError:
        return b""


def is_enrolled(machine: Machine, certificate: bytes) -> bool:
    """The firmware's lists hold whole certificates. One that an authority issued counts by that authority's name."""
    try:
        _, issuer, subject = identity(certificate)
    except ValueError:
        return False
    return (certificate if issuer == subject else issuer) in _trusted(machine)


def identity(certificate: bytes) -> tuple[bytes, bytes, bytes]:
    """The serial number, issuer and subject of a DER certificate, each as it is encoded there."""
    try:
        fields = _children(_children(certificate)[0])
        serial, _, issuer, _, subject = fields[1:6] if fields[0][0] == 0xA0 else fields[:5]
    except (IndexError, ValueError):
        raise ValueError("not a DER certificate") from None
    if (certificate[0], serial[0], issuer[0], subject[0]) != (0x30, 0x02, 0x30, 0x30):
        raise ValueError("not a DER certificate")
    return serial, issuer, subject


def store(machine: Machine, key: bytes, certificate: bytes, check_mode: bool) -> list[str]:
    """Puts the key where DKMS finds it for later kernels, and returns the files that changed."""
    files = {KEY: (key, 0o600), CERTIFICATE: (certificate, 0o644)}
    stale = [name for name, (content, _) in files.items() if read(machine, name) != content]
    for name in [] if check_mode else stale:
        atomic.write(machine.path(name), *files[name])
    return stale


def check_enrolled(machine: Machine, certificate: bytes) -> None:
    if _trusted(machine) and not is_enrolled(machine, certificate):
        raise SigningError(
            f"Secure Boot is on, and the firmware does not trust the signing certificate. On this host, run "
            f"`mokutil --import {CERTIFICATE}`, reboot, confirm at the console, and run again."
        )


def sign(machine: Machine, kernel: str, certificate: bytes, check_mode: bool) -> list[str]:
    """Signs the modules that DKMS has not signed with this key, as its releases before 3.0 never do."""
    serial, issuer, _ = identity(certificate)
    signed = []
    for name in machine.glob(f"/lib/modules/{kernel}/**/nvidia*.ko*"):
        path = machine.path(name)
        if path.is_symlink() or not MODULE.fullmatch(path.name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder, "module.ko")
            body, signature = _split(_unpack(machine, path, work))
            if issuer + serial in signature:
                continue
            signed.append(name)
            if not check_mode:
                work.write_bytes(body)
                key_files = [str(machine.path(file)) for file in (KEY, CERTIFICATE)]
                _run(machine, _signer(machine, kernel), "sha256", *key_files, str(work))
                atomic.write(path, _pack(machine, work, path.suffix), 0o644)
    return signed


def _trusted(machine: Machine) -> bytes:
    return b"".join(read(machine, name) for pattern in TRUSTED for name in machine.glob(f"/sys/firmware/efi/{pattern}"))


def _children(value: bytes) -> list[bytes]:
    def extent(start: int) -> tuple[int, int]:
        size = value[start + 1]
        digits = size & 0x7F if size & 0x80 else 0
        body = start + 2 + digits
        return body, body + (int.from_bytes(value[start + 2 : body], "big") if digits else size)

    position, end = extent(0)
    children = []
    while position < end:
        _, after = extent(position)
        children.append(value[position:after])
        position = after
    return children


def _split(module: bytes) -> tuple[bytes, bytes]:
    if not module.endswith(TRAILER):
        return module, b""
    end = len(module) - len(TRAILER) - 12
    (length,) = struct.unpack_from(">I", module, end + 8)
    return module[: end - length], module[end - length : end]


def _unpack(machine: Machine, path: Path, work: Path) -> bytes:
    if path.suffix == ".zst":
        _run(machine, "zstd", "--decompress", "--quiet", str(path), "-o", str(work))
        return work.read_bytes()
    content = path.read_bytes()
    if path.suffix == ".xz":
        return lzma.decompress(content)
    return gzip.decompress(content) if path.suffix == ".gz" else content


def _pack(machine: Machine, work: Path, suffix: str) -> bytes:
    if suffix == ".zst":
        _run(machine, "zstd", "--quiet", str(work))
        return Path(f"{work}.zst").read_bytes()
    if suffix == ".xz":
        # The kernel's own decoder knows no other check, and preset 1 has the 1 MiB dictionary that it expects.
        return lzma.compress(work.read_bytes(), check=lzma.CHECK_CRC32, preset=1)
    return gzip.compress(work.read_bytes()) if suffix == ".gz" else work.read_bytes()


def _signer(machine: Machine, kernel: str) -> str:
    program = machine.path(f"/lib/modules/{kernel}/build/scripts/sign-file")
    if os.access(program, os.X_OK):
        return str(program)
    if machine.which("kmodsign"):
        return "kmodsign"
    raise SigningError(f"The modules cannot be signed without {program}. Install the headers of kernel {kernel}.")


def _run(machine: Machine, program: str, *arguments: str) -> None:
    answer = machine.run(program, *arguments)
    if answer.status:
        raise SigningError(
            f"{os.path.basename(program)} failed while the modules were signed: {' '.join(answer.errors.split())} "
            "Check that the key belongs to the certificate."
        )
