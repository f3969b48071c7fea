#!/usr/bin/env bash
# Makes what compose.yaml has no default for: certificates, and random passwords in .env.
# client.env then holds the variables for `pdfproj submit` on this machine.
set -euo pipefail
cd "$(dirname "$0")"

if [[ -e .env ]]; then
    echo "$PWD/.env exists, and the stack's volumes depend on its passwords." >&2
    exit 2
fi
pdfproj certificates certificates >/dev/null

secret() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }
umask 077
s3_key=$(secret)
s3_secret=$(secret)
cat >.env <<END
PDFPROJ_USER=$(id -u):$(id -g)
POSTGRES_PASSWORD=$(secret)
S3_KEY=$s3_key
S3_SECRET=$s3_secret
END
cat certificates/client.env - >client.env <<END
export AWS_ENDPOINT_URL=http://127.0.0.1:8333
export AWS_ACCESS_KEY_ID=$s3_key
export AWS_SECRET_ACCESS_KEY=$s3_secret
export AWS_EC2_METADATA_DISABLED=true
END
echo "In $PWD, run: docker compose up --detach --build && . ./client.env"
