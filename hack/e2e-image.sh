#!/usr/bin/env bash
# The body of `make e2e-image`: build the Dockerfile with no container engine and no image registry,
# on a Debian base from debootstrap, and run the in-cluster test on the filesystem that results.
# BASE_ROOT names the base of an earlier run, or any folder that holds Debian with `python`.
set -euo pipefail

[[ $EUID == 0 ]] || { echo "error: debootstrap and buildah's chroot need root" >&2; exit 1; }
tools=$("$PYTHON" -m makeway.sandbox.binaries buildah netavark)
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

if [[ -z ${BASE_ROOT:-} ]]; then
    command -v debootstrap >/dev/null || { echo "error: install debootstrap" >&2; exit 1; }
    BASE_ROOT=$scratch/base
    debootstrap --variant=minbase --include=python3-venv,python-is-python3,ca-certificates \
        bookworm "$BASE_ROOT" >/dev/null
fi

# Nothing is pulled, so there is no signature to check. The images stay in the scratch folder.
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$scratch/policy.json"
policy=(--signature-policy "$scratch/policy.json")
# buildah insists on finding netavark, although a chroot has no network of its own.
helpers=$(dirname "$(find "$tools/.." -type f -name netavark -print -quit)")
buildah() {
    CONTAINERS_HELPER_BINARY_DIR=$helpers "$tools/buildah" --storage-driver vfs \
        --root "$scratch/storage" --runroot "$scratch/run" "$@"
}

base=$(buildah from "${policy[@]}" scratch)
buildah add --quiet --exclude dev --exclude var/cache/apt "$base" "$BASE_ROOT" /
buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$base"
buildah commit --quiet --rm "${policy[@]}" "$base" makeway-base

# The build keeps this shell's limits, which buildah would try to raise, and pip trusts the
# authorities that this machine does.
buildah build "${policy[@]}" --isolation chroot --pull=never --tag makeway \
    --ulimit "nofile=$(ulimit -n)" --ulimit "nproc=$(ulimit -u | sed s/unlimited/-1/)" \
    --volume /etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro \
    --build-arg BASE=localhost/makeway-base .

mkdir "$scratch/image"
buildah inspect --type image makeway >"$scratch/image/inspect.json"
container=$(buildah from "${policy[@]}" --pull=never makeway)
ln -s "$(buildah mount "$container")" "$scratch/image/rootfs"
du --summarize --block-size=MB "$scratch/image/rootfs/opt/makeway"

MAKEWAY_TEST_IMAGE=$scratch/image "$PYTHON" -m pytest tests/packaging/test_in_cluster.py -rs "$@"
