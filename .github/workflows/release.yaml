name: Release
on:
  push:
    tags: ["v*"]
permissions: {}
jobs:
  names:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      repository: ${{ steps.names.outputs.repository }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: make check-tag RELEASE_TAG="$GITHUB_REF_NAME"
      - id: names
        # An image's name must be in lower case.
        run: |
          echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"
          echo "version=${GITHUB_REF_NAME#v}" >> "$GITHUB_OUTPUT"

  test:
    needs: names
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml

  dist:
    needs: names
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - run: make dist test-dist
        env:
          IMAGE_REPOSITORY: ${{ needs.names.outputs.repository }}
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist/, if-no-files-found: error}

  image:
    needs: [names, test, dist]
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: docker/setup-qemu-action@v3
        with: {platforms: arm64}
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          tags: ${{ needs.names.outputs.repository }}:${{ needs.names.outputs.version }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ needs.names.outputs.version }}
            org.opencontainers.image.licenses=Apache-2.0
          sbom: true
          provenance: mode=max
          push: true

  # The chart and the release name the image, so they come after it.
  chart:
    needs: [names, image]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: dist}
      - uses: azure/setup-helm@v4
      - run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm push dist/*.tgz "oci://$REPOSITORY/charts"
        env:
          REPOSITORY: ${{ needs.names.outputs.repository }}
          TOKEN: ${{ github.token }}

  release:
    needs: [names, chart]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: dist}
      - run: |
          (cd dist && sha256sum -c SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes \
            --notes "The image is \`$REPOSITORY:$VERSION\`, and the chart is \`oci://$REPOSITORY/charts/podoverlay\`."
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          REPOSITORY: ${{ needs.names.outputs.repository }}
          VERSION: ${{ needs.names.outputs.version }}
