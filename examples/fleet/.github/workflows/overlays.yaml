name: Overlays
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - name: Install
        env:
          WHEEL: ${{ vars.PODOVERLAY_WHEEL }}
        run: pip install "$WHEEL"
      - name: Test
        run: |
          podoverlay validate -R -f overlays -f namespaces
          podoverlay test tests
      - name: Preview
        if: ${{ !cancelled() }}
        env:
          LOGIN: ${{ secrets.PREVIEW_KUBECONFIG }}
        run: |
          printenv LOGIN > "$RUNNER_TEMP/kubeconfig"
          podoverlay diff -R -f overlays -f namespaces --kubeconfig "$RUNNER_TEMP/kubeconfig" \
            --prune --fail-on left-out,conflict,obstacle -o markdown > "$RUNNER_TEMP/summary.md"
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/summary.md"
