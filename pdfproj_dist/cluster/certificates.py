"""Certificates for mutual TLS on one Dask cluster, and the variables that point Dask at them."""

import os
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from pdfproj_dist.errors import InputError

ROLES = ("scheduler", "worker", "client")
_AUTHORITY = "pdfproj cluster authority"


def write_certificates(folder: str | os.PathLike, days: int = 365) -> Path:
    """Write ca.pem, and each role's .pem, .key and .env.

    The authority's key is never stored, so nobody can add a member later.
    """
    folder = Path(folder).expanduser().absolute()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder}: is in use, and is left as it is. Give a new or empty folder.")
    authority = ec.generate_private_key(ec.SECP256R1())
    files = {"ca.pem": _certificate(_AUTHORITY, authority, authority, days)}
    for role in ROLES:
        key = ec.generate_private_key(ec.SECP256R1())
        files[f"{role}.pem"] = _certificate(f"pdfproj {role}", key, authority, days)
        files[f"{role}.key"] = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        lines = (f"export {k}={shlex.quote(v)}\n" for k, v in tls_variables(folder, role).items())
        files[f"{role}.env"] = "".join(lines).encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).touch(0o600 if name.endswith(".key") else 0o644)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}).") from error
    return folder


def tls_variables(folder: Path, role: str) -> dict[str, str]:
    variables = {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(folder / "ca.pem"),
    }
    # The worker that drives a submitted job is also a client of the scheduler.
    for part in (role, "client") if role == "worker" else (role,):
        prefix = f"DASK_DISTRIBUTED__COMM__TLS__{part.upper()}"
        variables[f"{prefix}__CERT"] = str(folder / f"{role}.pem")
        variables[f"{prefix}__KEY"] = str(folder / f"{role}.key")
    if role != "client":  # which has one peer
        variables[f"DASK_DISTRIBUTED__{role.upper()}__PRELOAD"] = '["pdfproj_dist.cluster.tls"]'
    return variables


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, authority: ec.EllipticCurvePrivateKey, days: int
) -> bytes:
    def named(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])

    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(named(name))
        .issuer_name(named(_AUTHORITY))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))  # another machine's clock may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(key is authority, None), critical=True)
        .sign(authority, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
