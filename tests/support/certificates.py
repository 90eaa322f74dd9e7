"""Certificates for tests of TLS."""

import subprocess


def write_certificate(folder, name, *, issuer=None, alternative_names=None):
    """The paths of a chain and of its key. Without an issuer's two, it signs itself."""
    chain, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", chain, "-keyout", key]
    if alternative_names:
        command += ["-addext", f"subjectAltName={alternative_names}"]
    if issuer:
        command += ["-CA", issuer[0], "-CAkey", issuer[1]]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    if issuer:
        chain.write_text(chain.read_text() + issuer[0].read_text())
    return chain, key
