"""A self-signed certificate for 127.0.0.1."""

import subprocess


def make_certificate(folder):
    """It has no common name, which etcd's gateway refuses in a client's certificate."""
    files = {"tls_certificate": str(folder / "certificate.pem"), "tls_key": str(folder / "key.pem")}
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /O=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files["tls_certificate"], "-keyout", files["tls_key"]]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return files
