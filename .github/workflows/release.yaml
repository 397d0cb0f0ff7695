# Publishes a tag vX.Y.Z to the packages and the releases of the repository that it runs in.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - name: Check that the tag is the project's version
      run: |
        make setup
        built=$(.venv/bin/makeway --version)
        if [[ $built != "makeway ${GITHUB_REF_NAME#v}" ]]; then
          echo "::error::The tag is $GITHUB_REF_NAME, but pyproject.toml builds $built"
          exit 1
        fi
    - name: Let the in-cluster test make user namespaces, which Ubuntu restricts
      run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - run: .ci/run

  publish:
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - name: Name the image and the chart
      id: names
      run: |
        {
          echo "version=${GITHUB_REF_NAME#v}"
          echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}"
        } >>"$GITHUB_OUTPUT"

    - uses: docker/setup-qemu-action@v3
    - uses: docker/setup-buildx-action@v3
    - uses: docker/login-action@v3
      with:
        registry: ghcr.io
        username: ${{ github.actor }}
        password: ${{ github.token }}
    - name: Build and push the image, with its SBOM and provenance
      id: image
      uses: docker/build-push-action@v6
      with:
        context: .
        platforms: linux/amd64,linux/arm64
        push: true
        sbom: true
        provenance: mode=max
        tags: ${{ steps.names.outputs.repository }}:${{ steps.names.outputs.version }}
        labels: |
          org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          org.opencontainers.image.revision=${{ github.sha }}
          org.opencontainers.image.version=${{ steps.names.outputs.version }}
          org.opencontainers.image.licenses=Apache-2.0

    - name: Write the release's files, and push the chart
      env:
        REPOSITORY: ${{ steps.names.outputs.repository }}
        VERSION: ${{ steps.names.outputs.version }}
        DIGEST: ${{ steps.image.outputs.digest }}
      run: |
        make release IMAGE="$REPOSITORY:$VERSION@$DIGEST"
        for arch in amd64 arm64; do
          docker buildx imagetools inspect "$REPOSITORY@$DIGEST" \
            --format "{{ json (index .SBOM \"linux/$arch\").SPDX }}" >"dist/makeway-$arch.spdx.json"
        done
        (cd dist && sha256sum makeway* >SHA256SUMS)

        helm=$(.venv/bin/python -m hack.tools helm)
        "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        "$helm" push "dist/makeway-$VERSION.tgz" "oci://$REPOSITORY/charts"

    # GitHub signs attestations for a private repository only on its Enterprise plan.
    - name: Sign the image's provenance
      if: ${{ !github.event.repository.private }}
      uses: actions/attest-build-provenance@v2
      with:
        subject-name: ${{ steps.names.outputs.repository }}
        subject-digest: ${{ steps.image.outputs.digest }}
        push-to-registry: true
    - name: Sign the files' provenance
      if: ${{ !github.event.repository.private }}
      uses: actions/attest-build-provenance@v2
      with:
        subject-path: dist/makeway*

    - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
